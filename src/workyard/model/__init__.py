"""Plain data and errors that every package shares."""
