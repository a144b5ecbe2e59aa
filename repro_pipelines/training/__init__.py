"""The builder's work: turning a snapshot and a commit into a signed model."""
