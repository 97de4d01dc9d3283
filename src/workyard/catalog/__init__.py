"""Records, discovery and the catalog server."""
