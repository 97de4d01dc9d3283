"""A journal is kept under the name of its workflow's file, and follows that file when it is renamed."""

import contextlib
import os
from pathlib import Path
from typing import Literal

import msgspec

from workyard.flow.graph import Graph
from workyard.flow.options import FlowOptions
from workyard.journal.checksums import Damaged, encode_note, read_note
from workyard.journal.directory import RunDirectory
from workyard.journal.output_owners import OutputOwners
from workyard.model.errors import say

_NOTE = "workflow"


class _Note(msgspec.Struct):
    path: bytes
    outputs: int
    version: Literal[1] = 1


def note_file(graph: Graph, options: FlowOptions) -> None:
    if _is_known_by_its_file(options):
        outputs = sum(len(rule.outputs) for rule in graph.rules)
        note = _Note(os.fsencode(os.path.relpath(options.path)), outputs)
        (options.directory / _NOTE).write_bytes(encode_note(note))


def follow_renaming(graph: Graph, options: FlowOptions) -> None:
    """Take over the run, of a file that has gone, if this workflow has most of its outputs.

    A wrong guess reuses nothing, since each rule is still checked against what the journal says of it.
    """
    if options.directory.exists() or not _is_known_by_its_file(options):
        return
    found = []
    for file in options.directory.parent.glob(f"*/{_NOTE}"):
        with contextlib.suppress(OSError, Damaged):
            note, run = read_note(os.fsencode(file), _Note), file.parent
            is_left = not os.path.exists(note.path) and not RunDirectory(run).in_use()
            if is_left and 2 * (shared := _shared_outputs(graph, run)) > note.outputs:
                found.append((shared, file.stat().st_mtime, run, os.fsdecode(note.path)))
    if found:
        *_, run, gone = max(found)
        with contextlib.suppress(FileNotFoundError):
            run.rename(options.directory)
            note_file(graph, options)
            say(f"{gone} has gone, so {options.path} carries on from its results")


def _shared_outputs(graph: Graph, run: Path) -> int:
    names = [os.fsencode(name) for rule in graph.rules for name in rule.outputs]
    return len(names) - len(OutputOwners(os.fsencode(run / "made")).newly_listed(names))


def _is_known_by_its_file(options: FlowOptions) -> bool:
    """Makeflow's own way is to go by the log, and a sub-workflow goes by its arguments too."""
    return not (options.depth or options.as_stock or options.log)
