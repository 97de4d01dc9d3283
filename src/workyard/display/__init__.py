"""A run's status in words and tables. The manager and everything that watches it show the same."""
