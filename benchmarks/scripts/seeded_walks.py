import numpy


def farthest(seed, steps):
    return float(abs(numpy.random.default_rng(seed).normal(size=steps).cumsum()).max())


def call(n):
    return farthest, [2027, n], 1000


def answer(n):
    return farthest(*call(n)[1:])
