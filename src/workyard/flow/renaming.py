"""A journal is kept under the name of its workflow's file, and follows that file when it is renamed."""

import contextlib
import os
from pathlib import Path

from workyard.flow.graph import Graph
from workyard.flow.options import Options
from workyard.journal.directory import RunDirectory
from workyard.journal.made import Made
from workyard.model.errors import say

_NOTE = "workflow"


def note_file(options: Options) -> None:
    if _is_known_by_its_file(options):
        (options.directory / _NOTE).write_bytes(os.fsencode(os.path.relpath(options.path)))


def follow_renaming(graph: Graph, options: Options) -> None:
    """Take over the run, of a file that has gone, that made the most of this workflow's outputs.

    A wrong guess reuses nothing, since each rule is still checked against what the journal says of it.
    """
    if options.directory.exists() or not _is_known_by_its_file(options):
        return
    notes = {note: os.fsdecode(note.read_bytes()) for note in options.directory.parent.glob(f"*/{_NOTE}")}
    shared = {
        note: _shared_outputs(graph, note.parent)
        for note, path in notes.items()
        if not os.path.exists(path) and not RunDirectory(note.parent).in_use()
    }
    if any(shared.values()):
        note = max(shared, key=lambda note: (shared[note], note.stat().st_mtime))
        with contextlib.suppress(FileNotFoundError):
            note.parent.rename(options.directory)
            note_file(options)
            say(f"{notes[note]} has gone, so {options.path} carries on from its results")


def _shared_outputs(graph: Graph, run: Path) -> int:
    names = [os.fsencode(name) for rule in graph.rules for name in rule.outputs]
    return len(names) - len(Made(os.fsencode(run / "made")).newly_listed(names))


def _is_known_by_its_file(options: Options) -> bool:
    """Makeflow's own way is to go by the log, and a sub-workflow goes by its arguments too."""
    return not (options.depth or options.as_stock or options.log)
