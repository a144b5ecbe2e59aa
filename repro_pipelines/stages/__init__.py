"""The steps that decide things: train, replay and gate."""
