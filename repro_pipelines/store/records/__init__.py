"""Everything stored as JSON, as frozen values. docs/formats.md describes them for other readers."""
