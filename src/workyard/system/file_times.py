"""A file's times move in ticks, so two changes that are close together can get the same time."""

import os
import time

COARSE_TICK_S = 2.0


def tick_s(status: os.stat_result) -> float:
    return 0.02 if status.st_ctime_ns % 10**9 else COARSE_TICK_S


def is_settled(status: os.stat_result) -> bool:
    """Whether any further change would get another time."""
    return abs(time.time() - status.st_ctime) > tick_s(status)
