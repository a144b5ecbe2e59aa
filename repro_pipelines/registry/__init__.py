"""Models at rest: bundles and manifests, finding a model by name, its status, and verifying it."""
