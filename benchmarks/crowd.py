"""`python -m benchmarks.crowd PORT COUNT`: light stand-ins for workers, each on its own TLS connection.

Each joins, sends heartbeats, answers every task with None at once, and comes back when the manager does.
"""

import asyncio
import contextlib
import gc
import pickle
import random
import resource
import sys

import uvloop

from workyard.auth import keys
from workyard.model.errors import WorkyardError
from workyard.model.offer import PYTHON, Offer
from workyard.model.resources import Resources
from workyard.model.result import Result
from workyard.model.survey import Finding
from workyard.wire import messages as m
from workyard.wire.dial import dial, greet

_NONE = pickle.dumps(None)
_RUN_S = 1e-5


def _answer(channel, message):
    if type(message) is m.Run:
        tasks = [task for batch in message.batches for task in batch.tasks]
        channel.send(m.Done([Result(task.id, task.attempt, _RUN_S, _NONE) for task in tasks]))
    elif type(message) is m.Inspect:
        channel.send(m.Inspected(message.survey, Finding()))
    elif type(message) is m.EndProcesses:
        channel.send(m.ProcessesEnded(message.token, b""))


async def _stand_in(port, number, credentials):
    offer = Offer(
        worker=f"node{number}-1", host=f"node{number}", resources=Resources(1, 4000, 4000), python=PYTHON
    )
    while True:
        with contextlib.suppress(WorkyardError):
            channel = await dial([("127.0.0.1", port)], credentials, m.ToWorker)
            welcome = await greet(channel, m.Join(m.VERSION, offer))
            channel.serve(lambda message, channel=channel: _answer(channel, message))
            while not (await asyncio.wait([channel.closed], timeout=welcome.silence_s / 6))[0]:
                channel.send(m.Beat())
        await asyncio.sleep(random.uniform(0.25, 0.75))


async def _crowd(port, count):
    credentials = keys.credentials("worker")
    await asyncio.gather(*(_stand_in(port, number, credentials) for number in range(count)))


if __name__ == "__main__":
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    gc.set_threshold(100_000, 50, 100)
    uvloop.run(_crowd(int(sys.argv[1]), int(sys.argv[2])))
