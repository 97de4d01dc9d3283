"""Workers on demand from a batch system."""
