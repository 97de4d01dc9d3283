"""A web page about one run or many, served on loopback or saved as one file."""
