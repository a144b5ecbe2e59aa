"""When a source was wrong: which models it reached, and how they are recalled."""
