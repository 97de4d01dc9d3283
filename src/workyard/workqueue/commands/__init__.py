"""One module for each Work Queue program, with `main(argv) -> int`."""
