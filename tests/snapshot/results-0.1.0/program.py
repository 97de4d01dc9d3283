"""Workyard 0.1.0 ran this, and left the folder `run`."""

import enum

import workyard


class Band(enum.Enum):
    RED = 1


class Point:
    def __init__(self, x, band):
        self.x, self.band = x, band

    def twice(self):
        return 2 * self.x


class Refusal(Exception):
    pass


def work(point, scale):
    return Point(scale(point.x), point.band), lambda: point.x, Refusal("no"), b"x" * 40_000


with workyard.Executor(name="kept", resume=True, local_cores=1) as yard:
    print(yard.options(key="first").submit(work, Point(3, Band.RED), scale=lambda x: x + 1).result()[0].x)
