from datetime import datetime, timedelta

START = datetime(2020, 1, 1)


def warmest_hour(readings):
    return max(readings, key=readings.get) - START


def call(n):
    return warmest_hour, {START + timedelta(hours=n + hour): (n + 7 * hour) % 24 for hour in range(24)}


def answer(n):
    return warmest_hour(call(n)[1])
