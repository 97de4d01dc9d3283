"""A run as the scheduler saw it: each event and each step's actions, with their times.

The scheduler's only other inputs are in `Setup`, so a recording that is fed to a new scheduler gives the
same actions again. That is how a puzzling decision from a real run gets under a debugger:

    for scheduler, recorded, replayed in replay(Path("1234.events").read_bytes()):
        assert recorded == replayed
"""

from collections.abc import Callable, Iterator

from msgspec import Raw, Struct, msgpack

from workyard.model.policy import Policy
from workyard.scheduler.actions import Actions
from workyard.scheduler.events import Event
from workyard.scheduler.scheduler import Scheduler

_LENGTH_BYTES = 8


class Setup(Struct, tag=True):
    policy: Policy
    name: str
    seed: int
    silence_s: float


class _Handled(Struct, tag=True):
    now: float
    event: Event


class _Stepped(Struct, tag=True):
    now: float
    actions: Raw


class RecordingScheduler(Scheduler):
    def __init__(self, setup: Setup, write: Callable[[bytes], object]) -> None:
        super().__init__(setup.policy, name=setup.name, seed=setup.seed, silence_s=setup.silence_s)
        self._write = write
        self._record(setup)

    def handle(self, event: Event, now: float) -> int | None:
        self._record(_Handled(now, event))
        return super().handle(event, now)

    def step(self, now: float) -> Actions:
        actions = super().step(now)
        self._record(_Stepped(now, Raw(msgpack.encode(actions))))
        return actions

    def _record(self, entry: Setup | _Handled | _Stepped) -> None:
        data = msgpack.encode(entry)
        self._write(len(data).to_bytes(_LENGTH_BYTES, "big") + data)


def replay(recording: bytes) -> Iterator[tuple[Scheduler, Actions, Actions]]:
    """After each step, the new scheduler, the actions that were recorded, and its own."""
    decode = msgpack.Decoder(Setup | _Handled | _Stepped).decode
    read_actions, end = msgpack.Decoder(Actions).decode, 0
    while end < len(recording):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(recording[end:start], "big")
        if end > len(recording):
            return  # Its manager was killed as it wrote this, or is still writing.
        match decode(recording[start:end]):
            case Setup(policy, name, seed, silence_s):
                scheduler = Scheduler(policy, name=name, seed=seed, silence_s=silence_s)
            case _Handled(now, event):
                scheduler.handle(event, now)
            case _Stepped(now, actions):
                yield scheduler, read_actions(actions), read_actions(msgpack.encode(scheduler.step(now)))
