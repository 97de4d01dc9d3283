"""The JX language."""
