"""Clear a rule's old outputs before it runs, deleting only what the rule is known to have left there.

Everything here blocks on the disk.
"""

import contextlib
import functools
import itertools
import os
import time
from collections.abc import Container, Iterator, Sequence

from workyard.blobs import publish
from workyard.blobs.digests import DigestCache
from workyard.journal.output_owners import OutputOwners, is_directory, release_held
from workyard.journal.provenance import Product, Provenance
from workyard.manager.files.preserve.moving import move_aside
from workyard.model.data import Stamp
from workyard.model.task import SESSION_SHIFT, Output, Spec
from workyard.model.units import show_path

_CLOCK_TICK_S = 0.02
_MOST_SAID = 10


@functools.lru_cache(maxsize=8)
def _provenance(made_in: bytes, session: int) -> Provenance:
    return Provenance(made_in)


def provenance_of(spec: Spec) -> Provenance:
    """A rule runs once in a session, so what was known at the start will do until the end."""
    return _provenance(spec.made_in, spec.id >> SESSION_SHIFT)


def products_of(outputs: Sequence[Output], stamps: Sequence[Stamp], run_s: float) -> list[Product]:
    """What to record of a success."""
    ran = None
    if not outputs[0].staged:
        # The result may have been long on its way, so go by a file that was written while the rule ran.
        with contextlib.suppress(OSError):
            written_at, within_s = os.lstat(outputs[0].path).st_ctime, run_s + _CLOCK_TICK_S
            ran = written_at - within_s, min(written_at + within_s, time.time())
    return [Product(one.path, one.mark, one.digest, ran) for one in stamps[: len(outputs)]]


def is_as_left(path: bytes, provenance: Provenance, contents: DigestCache) -> bool:
    product = provenance.of(path)
    return bool(product and contents.matches(path, Stamp(path, product.mark, product.digest)))


def say_moved(path: bytes, aside: bytes) -> str:
    return f"{show_path(path)} may not be as its rule left it, so it was moved to {show_path(aside)}"


@functools.lru_cache(maxsize=8)
def _times_said(made_in: bytes, session: int) -> Iterator[int]:
    return itertools.count(1)


def first_few(spec: Spec, notices: list[str]) -> list[str]:
    """Of the notices that files were moved aside, those that a session has not had enough of."""
    times = _times_said(spec.made_in, spec.id >> SESSION_SHIFT)
    numbered = zip(notices, times, strict=False)
    enough = "further files are moved aside in the same way, with no message for each"
    return [
        notice if number <= _MOST_SAID else enough for notice, number in numbered if number <= _MOST_SAID + 1
    ]


def clear_outputs(spec: Spec, outputs: Sequence[Output], contents: DigestCache, *, again: bool) -> list[str]:
    """Returns notices of what was moved aside. `again` says that an earlier attempt has just been made."""
    notices = []
    for output in outputs:
        path = output.path
        if output.keep or not os.access(path, os.F_OK, follow_symlinks=False):
            continue
        in_doubt = spec.keeps_edits and not (again or output.shallow or os.path.islink(path))
        is_edited = in_doubt and not is_as_left(path, provenance_of(spec), contents)
        if is_directory(path):
            if aside := OutputOwners(spec.made_in).begin_attempt(
                path, shared=output.shallow, keep_edits=is_edited
            ):
                notices.append(publish.say_kept(path, aside))
        elif is_edited and os.path.isfile(path):
            notices.append(say_moved(path, move_aside(path)))
        elif not output.shallow:
            # Even if it is staged: the task may append to it in place, and an old link may lead to a source.
            publish.clear([path])
    return notices and first_few(spec, notices)


def note_ended(spec: Spec, outputs: Sequence[Output], succeeded: bool, sent: Container[int]) -> list[str]:
    """Note what an attempt left. `sent` has the positions of outputs from a sandbox. Returns notices."""
    notices, owners = [], OutputOwners(spec.made_in)
    for index, output in enumerate(outputs):
        if not output.keep:
            if succeeded and (aside := release_held(output.path)):
                notices.append(publish.say_kept(output.path, aside))
            owners.end_attempt(output.path, in_doubt=succeeded and index not in sent)
    return notices and first_few(spec, notices)
