"""An Offer as the lines that a stock manager expects."""

import hashlib
import time
from collections.abc import Collection

from workyard.catalog.record import amounts
from workyard.model.offer import Offer
from workyard.workqueue.wire import orders
from workyard.workqueue.wire.lines import PROTOCOL, RELEASE, word
from workyard.workqueue.wire.reports import ALIVE, Feature, Hello, Info, Report, Resource, Tag

_RESOURCES = (b"cores", b"memory", b"disk", b"gpus")


def greeting(offer: Offer) -> bytes:
    system = b"foreman" if offer.largest else word(offer.os)
    identity = hashlib.sha256(offer.worker.encode()).hexdigest()[:32]
    hello = Hello(PROTOCOL, word(offer.host), system, word(offer.arch), RELEASE.encode())
    closing = [Info(b"tasks_running", b"0")]
    if offer.factory:
        closing.append(Info(b"from-factory", word(offer.factory)))
    # The manager starts sending tasks on this line, so it goes last.
    ends_at = 0 if offer.time_left_s is None else time.time() + offer.time_left_s
    closing.append(Info(b"worker-end-time", b"%d" % ends_at))
    name = Info(b"worker-id", b"worker-" + identity.encode())
    return bytes(hello) + bytes(name) + update(offer, ()) + b"".join(map(bytes, closing))


def update(offer: Offer, known_features: Collection[str], *, leaving: bool = False) -> bytes:
    """A manager sends nothing to a worker that stands for no workers, which is how one says it is leaving."""
    totals, largest = amounts(offer.resources).values(), amounts(offer.largest or offer.resources).values()
    said: list[Report] = [Feature(name.encode()) for name in offer.features if name not in known_features]
    said.append(ALIVE)
    if any(name.startswith(orders.COPROCESS) for name in offer.features):
        said += [
            Resource(b"coprocess_" + name, total, 0, 0)
            for name, total in zip(_RESOURCES, totals, strict=True)
        ]
    said += [
        Resource(name, total, most, most)
        for name, total, most in zip(_RESOURCES, totals, largest, strict=True)
    ]
    said += (
        Resource(b"workers", 0 if leaving else offer.workers, 1, 1),
        Tag(0),
        Info(b"end_of_resource_update", b"0"),
    )
    return b"".join(map(bytes, said))
