"""Bash's syntax. `grammar.read` turns a command line into the parts that `tree` describes."""
