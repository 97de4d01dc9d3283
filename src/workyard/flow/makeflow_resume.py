"""What a stock log means for this run."""

import os
from collections.abc import Collection
from typing import NamedTuple

from workyard.flow.failed_outputs import absolute
from workyard.flow.graph import Graph
from workyard.flow.makeflow_log import MakeflowLog, is_taken
from workyard.flow.options import FlowOptions
from workyard.journal.output_owners import OutputOwners
from workyard.model.errors import BadInput, say
from workyard.model.units import count


class MakeflowResume(NamedTuple):
    resume: bool
    from_stock: bool
    """Whether there is a log of stock's that the journal has yet to take in."""
    finished: set[int]
    begun: Collection[str] = ()
    """The outputs that stock has set about making."""
    log: MakeflowLog | None = None
    """What `makeflow` logged last time, whether stock's or ours."""


def pick_up(graph: Graph, options: FlowOptions) -> MakeflowResume:
    path = options.log_path
    if not os.path.exists(path):
        return MakeflowResume(options.resume and not options.as_stock, False, set())
    if is_taken(path):
        return MakeflowResume(
            options.resume, False, set(), log=MakeflowLog(path).read() if options.as_stock else None
        )
    log = MakeflowLog(path).read()
    finished = log.finished(graph) if options.resume else set()
    if finished and not options.trusts_log and (why := _why_commands_may_differ(options)):
        doubt = f"{path} does not record commands, and {why}"
        if not options.as_stock:
            keep = f"if no finished rule differs, add --trust-log to keep {count(len(finished), 'result')}"
            raise BadInput(doubt, hint=f"{keep}; delete the outputs of any that do, or add --fresh")
        say(f"{doubt}; as in Makeflow, a rule that it finished counts as finished")
    if finished:
        say(f"picking up {count(len(finished), 'finished rule')} from {path}")
    return MakeflowResume(options.resume, True, finished, log.begun, log)


def _why_commands_may_differ(options: FlowOptions) -> str:
    if os.path.getmtime(options.path) > os.path.getmtime(options.log_path):
        return f"{options.path} has changed since Makeflow wrote it"
    # Even with no arguments now, Makeflow may have had some. A sub-workflow has its parent's.
    if options.format == "jx" and not options.depth:
        return f"those of {options.path} depend on the --jx-define and --jx-args that Makeflow was given"
    return ""


def note_directories(graph: Graph, options: FlowOptions, begun: Collection[str]) -> None:
    """Before anything is run or deleted, settle whose the output directories are that exist already."""
    here = absolute("")
    names = (os.fsencode(name) for rule in graph.rules for name in rule.outputs)
    paths = (name if name.startswith(b"/") else here + name for name in names)
    OutputOwners(options.made_in).open_run(paths, set(map(absolute, begun)))
