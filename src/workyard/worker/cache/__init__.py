"""Keep blobs on the worker's disk."""
