"""One connection to a manager, which `Executor`, `run`, `flow` and the Work Queue module share."""
