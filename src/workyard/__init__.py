"""Run commands and functions on cluster nodes that come and go."""

__version__ = "0.1.0"
