"""What every process needs from Linux: threads, limits, memory and files."""
