"""The `repro` command, with a module for each feature. Each parses, calls `Project`, and prints."""
