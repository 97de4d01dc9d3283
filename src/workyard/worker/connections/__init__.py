"""Find a manager, and exchange tasks and blobs with it and with other workers."""
