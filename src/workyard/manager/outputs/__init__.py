"""Take results in, and fetch their files."""
