"""The worker's side of protocol 11: a stock Work Queue manager or Makeflow drives the same engine."""
