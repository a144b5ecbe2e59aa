"""Running one job of a trainer, confined: as a local process or in a container."""
