"""`workyard.Executor`: submit, map, settle futures, and shut down."""
