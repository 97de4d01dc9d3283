"""The workyard command: one module for each subcommand, and `own_manager` for a program's manager."""
