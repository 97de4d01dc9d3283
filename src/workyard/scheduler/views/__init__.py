"""The run as people see it. Nothing here changes it."""
