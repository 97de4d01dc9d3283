"""Makeflow workflows."""
