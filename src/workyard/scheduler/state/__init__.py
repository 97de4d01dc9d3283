"""All that the scheduler knows. The packages above it are functions of this."""
