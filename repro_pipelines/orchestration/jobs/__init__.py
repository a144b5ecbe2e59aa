"""The jobs of one step, for work that is not an asset."""
