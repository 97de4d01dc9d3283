"""Send tasks to workers, with the data that they read."""
