"""Models at rest: bundles, manifests, candidates, finding a model by name, and verifying it."""
