"""What stored classes name."""

from workyard.pickling.definitions import cloud

_fill_class = cloud.fill_class
