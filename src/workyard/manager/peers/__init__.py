"""The connected workers and clients, and the ways to speak to them."""
