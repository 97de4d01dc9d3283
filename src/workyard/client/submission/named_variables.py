"""Find the environment variables among a call's strings, so that a resume notices a change to one."""

import hmac
import os

from workyard.auth import keys
from workyard.snapshot.taking import FunctionSnapshot
from workyard.system.environment import is_workers_own


def identity_of(snapshot: FunctionSnapshot) -> bytes:
    """`Spec.code`, with the present values of the variables that the call may read."""
    if not (snapshot.code and snapshot.search.reads_environment()):
        return snapshot.code
    # A shell sets `_` to the path of each program that it starts.
    present = {name for name in os.environ if name != "_" and not is_workers_own(os.fsencode(name))}
    named = present.intersection(snapshot.search.strings())
    if not named:
        return snapshot.code
    # Without the user's key, even a short password cannot be guessed from it.
    values = os.fsencode("\0".join(f"{name}={os.environ[name]}" for name in sorted(named)))
    return hmac.digest(keys.secret(), b"call\0" + snapshot.code + values, "sha256")
