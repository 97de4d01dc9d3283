"""The catalog server. `service` owns the sockets; `store` holds what is live, and `history` what was."""
