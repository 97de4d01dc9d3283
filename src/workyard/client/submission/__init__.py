"""Turn a call or a command, with its options and files, into a task."""
