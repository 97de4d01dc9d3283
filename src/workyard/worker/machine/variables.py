"""Which of this worker's variables outrank a program's. Its slots learn that from a variable of their own."""

import os
import re
from collections.abc import Mapping, Sequence

import msgspec

from workyard.model.errors import BadInput

_INHERITED = "WORKYARD_INHERITED"
_CLAIMS = b"WORKYARD_CLAIMS"


class Claims(msgspec.Struct, frozen=True):
    kept: frozenset[bytes] = frozenset()
    """Named by `--env`. They stay as they are, or stay unset."""
    added: frozenset[bytes] = frozenset()
    """What the node and the batch system gave a factory's job. They stay unless the program has them."""
    is_local: bool = False
    """It is on the program's node and in its job, so it has no variables of its own."""


_decode = msgspec.json.Decoder(Claims).decode


def passed_on(variables: Mapping[str, str]) -> dict[str, str]:
    """What a factory gives its jobs, with a list by which their workers can tell what the node added."""
    return {**variables, _INHERITED: " ".join(variables)}


def claim(settings: Sequence[str], *, from_factory: bool, is_local: bool) -> None:
    """Apply `--env NAME[=VALUE]`. Call this before the fork server starts."""
    kept = set()
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise BadInput(f"--env {setting!r} names no variable", hint="give NAME=VALUE, or NAME to keep it")
        kept.add(os.fsencode(name))
        if equals:
            os.environ[name] = value
    inherited = os.fsencode(os.environ.pop(_INHERITED, "")).split()
    added = os.environb.keys() - inherited if from_factory else ()
    os.environb[_CLAIMS] = msgspec.json.encode(Claims(frozenset(kept), frozenset(added), is_local))


def split_claims(variables: Mapping[bytes, bytes]) -> tuple[Claims, dict[bytes, bytes]]:
    """A slot's variables, as the claims and the rest."""
    rest = dict(variables)
    return _decode(rest.pop(_CLAIMS, b"{}")), rest
