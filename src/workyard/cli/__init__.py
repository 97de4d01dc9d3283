"""The workyard command: one module for each subcommand."""
