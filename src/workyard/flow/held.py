"""The files that are held, and not deleted, since they may be the user's. See `journal.output_owners`."""

import os
from collections.abc import Iterable

from workyard.journal.output_owners import held_in, is_directory
from workyard.manager.files.preserve.moving import inside, move_missing
from workyard.model.errors import say
from workyard.model.units import count, show_path, show_size


def hold_failed(attempts: Iterable[bytes], outputs: Iterable[str]) -> None:
    """Take output directories out of the places where failed attempts' files are kept, which are to go."""
    names: dict[bytes, bytes] = {}
    for attempt in attempts:
        names = names or {inside(b"", name): name for name in map(os.fsencode, outputs)}
        # An output inside another comes first, so that it is held under its own name.
        for parent, _, _ in os.walk(attempt, topdown=False):
            if (name := names.get(parent[len(attempt) + 1 :])) and os.listdir(parent):
                move_missing(parent, held_in(os.path.abspath(name)))


def held_for(outputs: Iterable[str]) -> list[bytes]:
    places = (held_in(os.fsencode(os.path.normpath(name))) for name in outputs)
    return list(filter(is_directory, places))


def say_held(outputs: Iterable[str]) -> None:
    if places := held_for(outputs):
        walked = (one for place in places for one in os.walk(place))
        sizes = [os.lstat(parent + b"/" + name).st_size for parent, _, names in walked for name in names]
        where = show_path(places[0]) + " and the like" * (len(places) > 1)
        say(
            f"kept {count(len(sizes), 'file')} ({show_size(sum(sizes) / 2**20)}) in {where}, since Linux "
            "does not say whether you or a rule wrote them. If none is yours, give --force to free the room"
        )
