"""Giving each id a fold, and keeping it there from one snapshot to the next."""
