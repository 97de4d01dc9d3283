import numpy

COUPLING = numpy.random.default_rng(2).random((12, 12))


def spectrum(matrix, count):
    return numpy.linalg.eigvalsh(matrix)[:count].round(6)


def call(n):
    return spectrum, COUPLING + COUPLING.T + n * numpy.eye(12), 3


def answer(n):
    return spectrum(*call(n)[1:])
