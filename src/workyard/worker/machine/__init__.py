"""The node: its resources, processes, clock and scratch space."""
