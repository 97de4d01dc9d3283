"""Tasks that submit tasks: take their children, and give them their results."""
