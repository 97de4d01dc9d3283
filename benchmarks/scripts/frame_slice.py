import numpy
import pandas

draw = numpy.random.default_rng(0)
frame = pandas.DataFrame({"well": numpy.arange(5000), "od": draw.random(5000), "ph": draw.random(5000)})


def column_means(rows):
    return rows.mean()


def call(n):
    return column_means, frame.iloc[n % 4900 : n % 4900 + 100]


def answer(n):
    return column_means(call(n)[1])
