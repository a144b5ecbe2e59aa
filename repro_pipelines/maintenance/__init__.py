"""Looking after a whole store: audits, garbage collection, and copies of bundles."""
