"""Work Queue's module, commands and protocol."""
