"""Every decision, as a state machine."""
