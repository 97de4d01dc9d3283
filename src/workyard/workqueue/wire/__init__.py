"""Work Queue's protocol 11: `orders` go to a worker and `reports` come from one. Only `stream` does I/O."""
