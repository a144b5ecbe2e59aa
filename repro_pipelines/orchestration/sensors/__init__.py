"""The sensors that start runs."""
