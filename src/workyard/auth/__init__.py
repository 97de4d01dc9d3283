"""Keys, certificates and tickets: who may connect."""
