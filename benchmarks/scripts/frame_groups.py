import numpy
import pandas

draw = numpy.random.default_rng(3)
visits = pandas.DataFrame(
    {
        "patient": [f"P{number:04}" for number in draw.integers(500, size=20_000)],
        "day": pandas.Timestamp("2020-01-01") + pandas.to_timedelta(draw.integers(900, size=20_000), "D"),
        "weight": draw.normal(70, 9, size=20_000),
    }
)
groups = list(visits.groupby("patient"))


def summarize(patient, rows):
    return {"patient": patient, "last": str(rows["day"].max()), "weight": float(rows["weight"].median())}


def call(n):
    return summarize, *groups[n % len(groups)]


def answer(n):
    return summarize(*call(n)[1:])
