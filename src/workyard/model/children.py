"""What a task and the manager say to each other about the task's children.

A child is named by its *key*: a digest of its call, and of how many equal calls its parent made before it.
So a parent that runs again gives the same keys, and gets the results of those that have finished.
"""

from msgspec import Struct

from workyard.model.result import Result
from workyard.model.task import Extra

MOST_DEPTH = 1000
KEY_BYTES = 16


class _Step(Struct, tag=True, array_like=True):
    pass


class Call(_Step):
    key: bytes
    options: bytes
    """An encoded Spec, of which the manager takes only what a child may choose."""
    name: str
    is_command: bool
    body: bytes
    priority: float | None = None
    """None for its parent's."""
    extra: Extra | None = None
    """The keys of its blobs are the names of uploads."""
    after: list[bytes] = []
    """The siblings that `extra.parents` stands for."""


class Cancel(_Step):
    key: bytes


class Release(_Step):
    """No unfinished child needs this upload."""

    name: bytes


Step = Call | Cancel | Release


class News(Struct, array_like=True):
    """A child's result, or else one of its reports."""

    key: bytes
    result: Result | None
    report: list[bytes] = []


class Outcomes(Struct, array_like=True):
    has_unfinished: bool = False
    is_forgotten: bool = False
    """The manager has stopped these children, as it took their parent for lost or was itself restarted."""
    news: list[News] = []


def root_name(first_id: int) -> bytes:
    """For `Extra.lineage`. `first_id` is the one under which the task's work was first submitted."""
    return first_id.to_bytes(KEY_BYTES, "big")
