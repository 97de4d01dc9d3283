from functools import partial

import numpy

IS_FUNCTION_DATA = True


def score(weights, shift):
    return float((weights + shift).max())


scorer = partial(score, numpy.arange(10_000, dtype="float64"))


def call(n):
    return scorer, n


def answer(n):
    return n + 9999.0
