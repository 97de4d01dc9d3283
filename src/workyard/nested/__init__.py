"""The executor that a task gets for its children. It runs in the task's process."""
