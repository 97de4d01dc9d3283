"""Attempts before and after they run: staged, queued, and kept until acknowledged."""
