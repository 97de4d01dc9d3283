"""Workloads of other shapes than those in `breadth.py`, for the systems that take calls and commands."""

import json
import random
import time
from collections import Counter

from benchmarks.harness import Row, expect, rate
from benchmarks.rows.breadth import prose
from benchmarks.rows.engine import bare_spawn_loop
from benchmarks.systems import EVERY, WITH_FUTURES, on_each
from benchmarks.systems.bare_loop import on_each_core


def describe_sample(sample, unit):
    readings = sample["readings"]
    return {
        "id": sample["id"],
        "site": sample["site"].title(),
        "mean": f"{sum(readings) / len(readings)} {unit}",
    }


def records(cluster, trial):
    draw = random.Random(1)

    def batch(count):
        samples = [
            {
                "id": f"S-{n:06}",
                "site": draw.choice(["north ridge", "lake shore", "río seco"]),
                "readings": [draw.random() for _ in range(draw.randint(3, 40))],
                "flags": {"checked": n % 2 == 0, "note": None},
            }
            for n in range(count)
        ]
        found = cluster.results([cluster.submit(describe_sample, sample, "mg/l") for sample in samples])
        expect(found[-100:], [describe_sample(sample, "mg/l") for sample in samples[-100:]])

    return rate(trial, batch, most=50_000)


def closures(cluster, trial):
    """Each call is of a new function, which holds a slice of a table."""
    table = [(n, f"gene{n}", n / 7) for n in range(20_000)]

    def lookup_in(rows):
        return lambda floor: sum(1 for row in rows if row[0] >= floor)

    def batch(count):
        starts = [random.randrange(15_000) for _ in range(count)]
        handles = [cluster.submit_once(lookup_in(table[at : at + 5000]), at + 1000) for at in starts]
        expect(cluster.results(handles), [4000] * count)

    return rate(trial, batch, most=2000)


def total_paid(text):
    return sum(order["price"] for order in json.loads(text) if order["paid"])


def documents(cluster, trial):
    orders = json.dumps([{"item": f"part {n}", "price": n, "paid": n % 3 == 0} for n in range(1, 4000)])

    def batch(count):
        prices = [random.randrange(10**9) for _ in range(count)]
        texts = (f'[{{"price": {price}, "paid": true}}, {orders[1:]}' for price in prices)
        found = cluster.results([cluster.submit(total_paid, text) for text in texts])
        expect(found, [price + sum(range(0, 4000, 3)) for price in prices])

    return rate(trial, batch, most=4000)


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
    return seconds


def uneven(cluster, trial):
    """Lengths are log-normal: half are under 0.2 ms, and one in a hundred is over 6 ms."""

    def batch(count):
        draw = random.Random(2)
        lengths = [0.0002 * draw.lognormvariate(0, 1.5) for _ in range(count)]
        expect(cluster.map(spin, lengths), lengths)

    return rate(trial, batch)


def thumbnail(tile):
    return tile.reshape(64, 4, 64, 4).mean(axis=(1, 3))


def tiles(cluster, trial):
    import numpy

    image = numpy.random.default_rng(3).random((2048, 2048), dtype="float32")

    def batch(count):
        corners = [(random.randrange(1792), random.randrange(1792)) for _ in range(count)]
        cut = [image[y : y + 256, x : x + 256] for y, x in corners]
        found = cluster.map(thumbnail, cut)
        expect((len(found), numpy.allclose(found[-1], thumbnail(cut[-1]))), (count, True))

    return rate(trial, batch, most=4000)


def pipelines(cluster, trial):
    def batch(count):
        handles = [cluster.shell(f"echo run {n} ok | tr a-z A-Z") for n in range(count)]
        expect(cluster.outputs(handles), [f"RUN {n} OK\n" for n in range(count)])

    return rate(trial, batch)


def bare_pipelines(trial):
    return bare_spawn_loop(trial, ["/bin/sh", "-c", "echo run 1 ok | tr a-z A-Z > /dev/null"])


def merge_depths(name, *parents):
    return {"name": name, "depth": 1 + max((parent["depth"] for parent in parents), default=0)}


def random_graph(cluster, trial):
    def batch(count):
        draw, handles, depths = random.Random(4), [], []
        for n in range(count):
            parents = draw.sample(range(max(0, n - 200), n), min(n, draw.randint(0, 4)))
            handles.append(cluster.submit(merge_depths, f"node{n}", *(handles[at] for at in parents)))
            depths.append(1 + max((depths[at] for at in parents), default=0))
        expect([node["depth"] for node in cluster.results(handles)], depths)

    return rate(trial, batch, most=50_000)


def count_words(text):
    return Counter(text.split())


def merge_counts(*counts):
    total = Counter()
    for one in counts:
        total.update(one)
    return total


def word_counts(cluster, trial):
    """Chapters of 70 KB are counted, and merged sixteen at a time."""
    text = prose(10_000)

    def batch(count):
        level = [cluster.submit(count_words, f"{text} {random.random()}") for _ in range(count)]
        while len(level) > 1:
            level = [cluster.submit(merge_counts, *level[at : at + 16]) for at in range(0, len(level), 16)]
        expect(cluster.results(level)[0].total(), 10_001 * count)

    return rate(trial, batch, most=4000)


def gc_content(reads):
    return {name: (bases.count("G") + bases.count("C")) / len(bases) for name, bases in reads}


def sequences(cluster, trial):
    """Each call gets 500 named reads of 150 bases."""
    draw = random.Random(5)
    genome = "".join(draw.choices("ACGT", k=200_000))

    def batch(count):
        starts = [draw.randrange(120_000) for _ in range(count)]
        chunks = [
            [(f"read{at}", genome[at : at + 150]) for at in range(start, start + 75_000, 150)]
            for start in starts
        ]
        found = cluster.map(gc_content, chunks)
        expect((len(found), found[-1]), (count, gc_content(chunks[-1])))

    return rate(trial, batch, most=3000)


def dose_response(experiment):
    doses = Counter()
    for well in experiment["wells"]:
        doses[well["dose"]] += well["signal"] - experiment["blank"]
    return sorted(doses.items())


def plates(cluster, trial):
    """Each call gets a plate of 1,536 wells, as a list of dicts."""
    draw = random.Random(8)
    wells = [{"well": f"W{n}", "dose": n % 12, "signal": draw.randrange(5000)} for n in range(20_000)]

    def batch(count):
        starts = [draw.randrange(18_000) for _ in range(count)]
        experiments = [{"blank": at % 50, "wells": wells[at : at + 1536]} for at in starts]
        found = cluster.map(dose_response, experiments)
        expect((len(found), found[-1]), (count, dose_response(experiments[-1])))

    return rate(trial, batch, most=4000)


def _large_row(name, title, workload, systems=EVERY, unit="calls/s"):
    pool = on_each(["bare_pool"], workload) if systems is EVERY else {}  # It knows no dependencies.
    return Row(name, title, unit, on_each(systems, workload), on_each_core(workload) | pool)


ROWS = [
    Row("submit.records", "`submit`, dicts and strings", "calls/s", on_each(EVERY, records)),
    _large_row("submit.closures", "`submit`, closures over 5,000 rows each", closures),
    _large_row("submit.json", "`submit`, parsing 200 KB of JSON", documents),
    Row("map.uneven", "`map`, calls of uneven length", "calls/s", on_each(EVERY, uneven)),
    _large_row("map.tiles", "`map`, 256 KB tiles of an image", tiles),
    _large_row("map.sequences", "`map`, lists of 500 DNA reads", sequences),
    _large_row("map.plates", "`map`, 1,536 small dicts each", plates),
    Row(
        "command.pipelines",
        "`command`, shell pipelines",
        "commands/s",
        on_each(EVERY, pipelines),
        {"bare_loop": bare_pipelines},
    ),
    Row("depend.random", "Dependencies, a random graph", "calls/s", on_each(WITH_FUTURES, random_graph)),
    _large_row("depend.words", "Dependencies, merging word counts", word_counts, WITH_FUTURES, "chapters/s"),
]
