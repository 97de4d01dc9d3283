"""`workyard run`: from a command template and rows of values to tasks, and their output back."""
