"""What a call inherits from the program: its arguments, logging, warning filters and libraries' settings."""
