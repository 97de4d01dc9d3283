"""The manager's side of protocol 11: stock Work Queue workers and status requests, on the one port."""
