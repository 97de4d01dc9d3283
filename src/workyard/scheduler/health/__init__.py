"""Whether failures are the fault of a worker, of a whole category, or of single tasks."""
