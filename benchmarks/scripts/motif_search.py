import random
import re

MOTIF = re.compile("TATA[AT]A")
genome = "".join(random.Random(0).choices("ACGT", k=100_000))


def motif_starts(read):
    return [found.start() for found in MOTIF.finditer(read)]


def call(n):
    return motif_starts, genome[n % 98_000 : n % 98_000 + 2000]


def answer(n):
    return motif_starts(call(n)[1])
