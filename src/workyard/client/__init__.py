"""The Executor and its futures."""
