"""A pipeline's code: from a git commit or a baked file into the store, and out again."""
