"""Deciding what is in production: the gate, rollbacks, and comparisons between models."""
