"""A task's life: submitted, blocked, sent to a worker, tried again, settled."""
