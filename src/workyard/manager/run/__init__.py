"""The run that a manager holds: its main loop, its directory and its records."""
