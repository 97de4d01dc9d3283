"""Native messages, Work Queue lines, keys and TLS."""
