import itertools
import random

draw = random.Random(9)
signal = [draw.gauss(0, 1) for _ in range(50_000)]


def differences(samples):
    return [after - before for before, after in itertools.pairwise(samples)]


def call(n):
    return differences, signal[n % 40_000 : n % 40_000 + 5000]


def answer(n):
    return differences(call(n)[1])
