"""Running a trainer: its code, its environment, its confinement, and the worker that calls it."""
