"""The user's files: read them, notice their changes, and put outputs in place."""
