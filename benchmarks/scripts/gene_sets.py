import random

draw = random.Random(4)
GENES = [f"ENSG{number:011}" for number in range(20_000)]
pathways = [set(draw.sample(GENES, 150)) for _ in range(300)]


def jaccard(one, other):
    return len(one & other) / len(one | other)


def call(n):
    return jaccard, pathways[n % 300], pathways[n // 300 % 300]


def answer(n):
    return jaccard(*call(n)[1:])
