"""Where everything is kept: objects, records, signatures and logs."""
