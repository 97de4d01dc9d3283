"""The process around the scheduler: connections, journal, transfers."""
