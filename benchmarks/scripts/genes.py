"""A user's own module, with a large table."""

LENGTHS = {f"gene{n}": n * 7 for n in range(100_000)}


def length_of(name):
    return LENGTHS[name]
