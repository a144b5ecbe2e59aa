"""Using a verified model: loading it, and recording the scores that it makes."""
