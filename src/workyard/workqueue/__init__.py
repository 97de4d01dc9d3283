"""Work Queue's module and commands."""
