"""Describe the run, and make it findable."""
