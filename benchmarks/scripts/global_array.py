import numpy

FIELD = numpy.arange(500_000, dtype="float64")


def reading(n):
    return float(FIELD[n % len(FIELD)])


def call(n):
    return reading, n


def answer(n):
    return float(n % 500_000)
