"""Feed, watch and reap the processes that run tasks."""
