"""What stored memory-mapped arrays name."""

from workyard.pickling.mapped_arrays import _map_again, _read_only

__all__ = ["_map_again", "_read_only"]
