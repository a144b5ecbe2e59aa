"""What makes the store trustworthy: keys, signatures, the signed logs and the policy."""
