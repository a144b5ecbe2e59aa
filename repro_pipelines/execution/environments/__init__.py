"""What a trainer runs in: the locked packages, as a virtual environment or an image."""
