"""Pack files as blobs, which are named by their content, and move them between processes."""
