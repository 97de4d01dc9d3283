"""A worker to the manager above it, and a manager to the workers below: Work Queue's foreman."""
