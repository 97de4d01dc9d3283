"""What stored calls and results name."""

from workyard.pickling.loading import CommandResult, in_file, parent_value, shared_bytes

__all__ = ["CommandResult", "in_file", "parent_value", "shared_bytes"]
