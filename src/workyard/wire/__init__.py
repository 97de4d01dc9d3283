"""Messages, and the connections that carry them."""
