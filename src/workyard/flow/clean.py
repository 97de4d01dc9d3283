"""Delete what a workflow made."""

import glob
import os
from collections.abc import Iterator

from workyard.flow.commands import MAX_DEPTH
from workyard.flow.graph import Graph
from workyard.flow.load import prepare
from workyard.flow.options import Options
from workyard.flow.outputs import Outputs, remove
from workyard.flow.remains import FAILED_PREFIX
from workyard.journal.directory import RunDirectory
from workyard.model.errors import BadInput, say


def _family(options: Options, seen: set[str]) -> Iterator[tuple[Options, Graph]]:
    """The workflow and its sub-workflows, as far as their files exist."""
    graph = prepare(options)
    yield options, graph
    for child in (rule.child for rule in graph.rules if rule.child and options.depth < MAX_DEPTH):
        inner = Options(
            path=child.path, format=child.format, arguments=child.arguments, depth=options.depth + 1
        )
        if inner.run_name not in seen and os.path.exists(child.path):
            seen.add(inner.run_name)
            yield from _family(inner, seen)


def _records(options: Options) -> list[str]:
    if RunDirectory(options.directory).in_use():
        raise BadInput(f"{options.path} is running, so nothing was deleted")
    logs = [options.log_path, *(f"{options.path}.{kind}" for kind in ("batchlog", "wqlog", "wqlog.tr"))]
    return [*logs, os.path.relpath(options.directory), f"{os.path.relpath(options.directory)}.previous"]


def clean(options: Options, which: str) -> list[str]:
    """`which` is all, intermediates (outputs that a rule reads) or outputs (the rest). Names what went."""
    family = list(_family(options, set()))
    records = [path for member, _ in family for path in _records(member)]
    # What a sub-workflow takes for a source may be its parent's output, but not the other way round.
    top = family[0][1]
    chosen: list[str] = []
    for _, graph in family:
        outputs = Outputs(graph, top.sources)
        read = {graph.key(name) for rule in graph.rules for name in rule.inputs}
        for name in sorted(outputs.kept):
            say(f"kept {name}, which holds source files")
        for name in (name for rule in graph.rules for name in rule.outputs if name not in outputs.kept):
            is_read = graph.key(name) in read
            if which == "all" or (is_read == (which == "intermediates") and name not in outputs.containers):
                chosen.append(name)
    if which == "all":
        chosen += records + glob.glob(f"{FAILED_PREFIX}[0-9]*")
    return [name for name in chosen if (os.path.lexists(name) if options.dry_run else remove(name))]
