"""The assets of a pipeline, one module for each stage."""
