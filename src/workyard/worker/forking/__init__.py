"""The fork server, from which the processes that run tasks are started."""
