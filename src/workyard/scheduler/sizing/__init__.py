"""What tasks need of a worker: as stated, as learned, and as allocated."""
