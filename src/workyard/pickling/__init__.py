"""Turn calls, values and exceptions into bytes, and back."""
