"""What a worker is asked before it is given a spec's tasks, and what it finds.

An offer cannot say whether a worker sees some directory, or which NumPy it has, until a program says that
it matters. So each worker is asked once for each distinct survey, however many tasks and specs share it.
"""

from msgspec import Struct

from workyard.model.task import Origin, Place, Spec


class Survey(Struct, frozen=True, gc=False):
    origin: Origin | None
    versions: tuple[tuple[str, str], ...] = ()
    """The program's libraries, as in `Spec.versions`."""
    python_path: bytes = b""
    """A PYTHONPATH that the tasks set, and so where else their libraries may be."""


class Finding(Struct, frozen=True, omit_defaults=True):
    sees_origin: bool = False
    same_user: bool = False
    """It sees the origin, and runs as the program's user."""
    proof: bytes = b""
    """The content of the origin's marker, which only that user can read."""
    versions: dict[str, str] = {}
    """Of those libraries that it has."""


AT_HOME = Finding(sees_origin=True, same_user=True)
"""What a worker that the program started itself would find."""


def survey_for(spec: Spec) -> Survey | None:
    """None if nothing about the spec depends on the answer."""
    if spec.versions:
        return Survey(spec.origin, spec.versions, spec.env.get(b"PYTHONPATH") or b"")
    if spec.origin and (spec.program_env or spec.place is Place.ORIGIN):
        return Survey(spec.origin)
    return None


def differences(survey: Survey, finding: Finding, *, major: bool) -> list[tuple[str, str, str]]:
    """Each library that differs in its major version, or else only after it: ours, then the worker's."""
    pairs = [(name, ours, finding.versions.get(name, ours)) for name, ours in survey.versions]
    return [
        (name, ours, theirs)
        for name, ours, theirs in pairs
        if ours != theirs and major == (ours.partition(".")[0] != theirs.partition(".")[0])
    ]
