"""From sources to stored rows: reading, querying, fingerprinting, snapshots and folds."""
