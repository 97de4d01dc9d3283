"""What runs inside a slot: a process that takes one task at a time, either commands or functions."""
