"""Keeping other systems up to date with the store."""
