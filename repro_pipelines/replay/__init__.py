"""The verifier's work: training again, matching the results, and signing a verdict."""
