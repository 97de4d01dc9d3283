"""What a stock worker says about itself, line by line, as an Offer."""

import os
import time

from workyard.model.errors import ProtocolError, printable
from workyard.model.offer import Offer
from workyard.model.resources import Resources
from workyard.workqueue.wire import reports
from workyard.workqueue.wire.lines import number

_RESOURCES = (b"cores", b"memory", b"disk", b"gpus")
_MOST = {b"cores": 10**7, b"memory": 2**40, b"disk": 2**40, b"gpus": 10**7, b"workers": 10**7}
_LIMIT = 1000


class OfferBuilder:
    def __init__(self, hello: reports.Hello) -> None:
        self._hello = hello
        # A stock worker keeps nothing between connections, and must not be able to take another's name.
        self._name = f"{_text(hello.host)}-stock-{os.urandom(4).hex()}"
        self._totals = dict.fromkeys(_MOST, 0)
        self._largest = dict.fromkeys(_MOST, 0)
        self._features: dict[str, None] = {}
        self._ends_at: int | None = None
        self._factory = ""
        self._asked = 0

    @property
    def is_whole(self) -> bool:
        """The end time is the last line that a greeting must have."""
        return self._ends_at is not None

    def learn(self, report: reports.Report) -> bool:
        """Whether this line completes a change."""
        match report:
            case reports.Resource(name, total, _, largest) if name in _MOST:
                self._totals[name] = max(0, min(total, _MOST[name]))
                self._largest[name] = max(0, min(largest, self._totals[name]))
            case reports.Feature(name):
                if len(self._features) == _LIMIT:
                    raise ProtocolError(f"it has more than {_LIMIT:,} features")
                self._features[name.decode(errors="replace")] = None
                return True
            case reports.Info(b"worker-end-time", value):
                self._ends_at = number(value)
                return True
            case reports.Info(b"from-factory", value):
                self._factory = _text(value)
                return True
            case reports.Info(b"end_of_resource_update"):
                return True
            case reports.ASK_NAME:
                self._asked += 1
                if self._asked > _LIMIT:
                    raise ProtocolError("it keeps asking for the manager's name")
        return False

    def offer(self) -> Offer:
        hello, is_foreman = self._hello, self._hello.os == b"foreman"
        return Offer(
            worker=self._name,
            host=_text(hello.host),
            resources=Resources(*(self._totals[name] for name in _RESOURCES)),
            largest=Resources(*(self._largest[name] for name in _RESOURCES)) if is_foreman else None,
            workers=self._totals[b"workers"] if is_foreman else 1,
            indivisible=("cores", "gpus"),
            features=tuple(self._features),
            time_left_s=max(0.0, self._ends_at - time.time()) if self._ends_at else None,
            os=_text(hello.os),
            arch=_text(hello.arch),
            version=f"CCTools {_text(hello.release)}",
            factory=self._factory,
        )


def _text(word: bytes) -> str:
    return printable(word[:255].decode(errors="replace"))
