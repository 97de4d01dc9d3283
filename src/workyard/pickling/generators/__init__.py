"""Random generators as they travel, so that calls never repeat each other's draws by accident.

A library's global generator travels by name, and so is the worker's own. Any other is copied, and its
pickle is the same for every call. What differs is a small table that goes with the call, and gives
each of its generators a stream. The first call to get a generator in some state has the stream COPY,
which is that state. Each further call has the next stream, whose seed is a hash of the state and
the stream's number:

    rng = default_rng(1)
    submit(f, rng)        # stream (0, 0): draws what `rng` would
    submit(f, rng)        # stream (1, 0)
    map(f, [rng] * 3)     # streams (2, 0), (2, 1) and (2, 2)

A map takes one number for all its calls, because its thread submits while the program goes on, and
the streams must be the same on every run. The program never sees inside a future that it passes to a
call, so there it counts the calls that get the future.

`libraries` knows each library's generators, `sending` is the program's side and `arriving` the worker's.
"""
