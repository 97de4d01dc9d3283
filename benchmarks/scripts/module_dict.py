from benchmarks.scripts import genes


def call(n):
    return genes.length_of, f"gene{n % 100_000}"


def answer(n):
    return n % 100_000 * 7
