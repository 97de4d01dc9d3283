"""Whether what a task named or read has changed, other than by the run's own doing."""
