"""`workyard replay`: run one of a run's tasks again here, on a manager and worker of its own."""
