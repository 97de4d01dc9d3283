"""Accept clients and workers, and turn their messages into events."""
