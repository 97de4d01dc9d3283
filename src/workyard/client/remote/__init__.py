"""Use a run on another machine, through the user's own `ssh` and a `workyard gateway` at its far end."""
