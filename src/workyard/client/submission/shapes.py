"""Pickle arguments quickly when they differ from an earlier call's only in their numbers.

The *shape* of a call's arguments is all their text, and the type of everything else, in the order of their
pickle. Slices of one table of measurements have one shape. Arguments of one shape need the same code and hold
the same strings, so that is worked out once, and later calls need only a plain pickle.
"""

import pickle
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from workyard.client.submission.strings import strings_in
from workyard.model.data import INLINE_LIMIT
from workyard.pickling import packed_text
from workyard.pickling.definitions import cloud
from workyard.pickling.definitions.homes import Key
from workyard.pickling.dumping import Pieces, is_ordinary
from workyard.snapshot.arguments import PickledArguments, dump_arguments, values_in
from workyard.snapshot.reach import marked_names

_FIRST_PAUSE, _LONGEST_PAUSE = 4, 1024
"""In calls. A program whose shapes do not repeat is looked at less and less often."""


class _Tracer(pickle.Pickler):
    """Lists every object that it writes, with no Python call for each."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.sink = Pieces(INLINE_LIMIT)
        super().__init__(self.sink, 5, buffer_callback=self.sink.in_band)

    @property
    def persistent_id(self) -> Callable[[Any], None]:
        return self.objects.append


class _Shape(NamedTuple):
    outline: list[Any]
    arrays: list[int]
    """Their places in the outline."""
    array_text: set[str]
    needs: frozenset[Key]
    strings: list[str]


class LastShape:
    """That of one function's calls."""

    def __init__(self) -> None:
        self._shape: _Shape | None = None
        self._pause = self._calls_left = _FIRST_PAUSE

    def pickle(self, call: Any, own: Collection[str]) -> PickledArguments | None:
        """What `dump_arguments` would give, with the strings too. None if the shape is new."""
        if self._calls_left > 0 or cloud.SENT_BY_VALUE:
            self._calls_left -= 1
            return None
        try:
            given = self._match(call, own)
        except Exception:
            given = None  # The full way may succeed, and otherwise says why not.
        self._pause = _FIRST_PAUSE if given else min(2 * self._pause, _LONGEST_PAUSE)
        self._calls_left = 0 if given else self._pause
        return given

    def _match(self, call: Any, own: Collection[str]) -> PickledArguments | None:
        (tracer := _Tracer()).dump(call)
        if tracer.sink.buffers:
            return None
        objects, body = tracer.objects, b"".join(tracer.sink.chunks)
        outline = [it if (kind := type(it)) is str or kind is bytes else kind for it in objects]
        shape = self._shape
        if shape and shape.outline == outline and shape.array_text == _text_at(shape.arrays, objects):
            return PickledArguments(body, [], shape.needs, strings=shape.strings)
        self._shape = _learn(call, own, objects, outline, body)
        return None


def _text_at(places: list[int], objects: list[Any]) -> set[str]:
    return packed_text.strings_of([objects[place] for place in places])


def _learn(
    call: Any, own: Collection[str], objects: list[Any], outline: list[Any], body: bytes
) -> _Shape | None:
    """None unless the plain pickle `body` is all that such arguments need."""
    kinds, text = set(map(type, objects)), [it for it in objects if type(it) is str]
    # A set's order, and what `@name` refers to, may differ from one call to the next.
    if not all(map(is_ordinary, kinds)) or kinds & {set, frozenset} or marked_names(text):
        return None
    full = dump_arguments(call, own, _unused, _unused)
    if full.body != body:
        return None
    arrays = [place for place, it in enumerate(objects) if packed_text.reader_for(type(it))]  # type: ignore[arg-type]
    return _Shape(outline, arrays, _text_at(arrays, objects), full.needs, strings_in(values_in(call)))


def _unused(_: Any) -> Any:
    raise TypeError("small and ordinary arguments hold no blob and no future")
