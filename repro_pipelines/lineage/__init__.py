"""Questions across the whole store, and what follows from their answers."""
