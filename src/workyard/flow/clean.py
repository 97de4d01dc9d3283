"""Delete what a workflow made."""

import glob
import os
from collections.abc import Container, Iterator

from workyard.blobs.digests import DigestCache
from workyard.flow.commands import MAX_DEPTH
from workyard.flow.failed_outputs import FAILED_PREFIX, absolute, open_provenance
from workyard.flow.graph import Graph
from workyard.flow.held import held_for, hold_failed, say_held
from workyard.flow.load import prepare
from workyard.flow.makeflow_log import MakeflowLog, is_taken
from workyard.flow.makeflow_resume import note_directories
from workyard.flow.options import FlowOptions
from workyard.flow.outputs import Outputs
from workyard.journal.directory import RunDirectory
from workyard.journal.output_owners import OutputOwners, hold_inner, is_directory
from workyard.journal.provenance import Provenance, unlisted_mark
from workyard.manager.files.preserve.moving import move_aside
from workyard.manager.files.preserve.products import is_as_left, say_moved
from workyard.model.errors import BadInput, say
from workyard.system.trees import remove

# Not a device, such as /dev/null.
_DELETABLE = (os.path.isfile, os.path.isdir, os.path.islink)


def _with_subworkflows(options: FlowOptions, seen: set[str]) -> Iterator[tuple[FlowOptions, Graph]]:
    """The workflow and its sub-workflows, as far as their files exist."""
    graph = prepare(options)
    yield options, graph
    for child in (rule.child for rule in graph.rules if rule.child and options.depth < MAX_DEPTH):
        inner = FlowOptions(
            path=child.path, format=child.format, arguments=child.arguments, depth=options.depth + 1
        )
        if inner.run_name not in seen and os.path.exists(child.path):
            seen.add(inner.run_name)
            yield from _with_subworkflows(inner, seen)


def _records(options: FlowOptions) -> list[str]:
    if RunDirectory(options.directory).in_use():
        raise BadInput(f"{options.path} is running, so nothing was deleted")
    logs = [options.log_path, *(f"{options.path}.{kind}" for kind in ("batchlog", "wqlog", "wqlog.tr"))]
    return [*logs, os.path.relpath(options.directory), f"{os.path.relpath(options.directory)}.previous"]


def _chosen(graph: Graph, outputs: Outputs, which: str) -> list[str]:
    """Those inside a directory come before it."""
    read = {graph.key(name) for rule in graph.rules for name in rule.inputs}
    names = [
        name
        for rule in graph.rules
        for name in rule.outputs
        if which == "all"
        or ((graph.key(name) in read) == (which == "intermediates") and name not in outputs.containers)
    ]
    return sorted((name for name in names if name not in outputs.kept), key=lambda name: -name.count("/"))


def _delete(options: FlowOptions, graph: Graph, names: list[str]) -> list[str]:
    """Of a directory, only what its rule put there."""
    for place in held_for(names) if options.force and not options.dry_run else ():
        remove(place)
    present = [name for name in names if any(test(name) for test in _DELETABLE)]
    if options.dry_run or not present:
        return present
    made, log = OutputOwners(options.made_in), options.log_path
    is_stocks = os.path.exists(log) and not is_taken(log)
    note_directories(graph, options, MakeflowLog(log).read().begun if is_stocks else ())
    provenance, contents, moved = open_provenance(options), DigestCache(b""), set()
    for name in present:
        path = absolute(name)
        is_known = not options.as_stock and provenance.of(path) and not os.path.islink(path)
        is_edited = bool(is_known and not is_as_left(path, provenance, contents))
        if not is_directory(path):
            if is_edited:
                say(say_moved(path, move_aside(path)))
                moved.add(name)
            else:
                remove(name)
            continue
        hold_inner(path)
        if aside := made.discard(path, keep_edits=is_edited, force=options.force):
            say(f"some files in {name} are not known to be its rule's, so they are in {os.fsdecode(aside)}")
        elif os.path.exists(path):
            say(f"kept {name}, which holds files that its rule is not known to have made")
    made.close_run()
    return [name for name in present if not os.path.lexists(name) and name not in moved]


def _unlisted(options: FlowOptions, sources: Container[str]) -> list[str]:
    """The files that came back from sandboxes without being listed, and are still as they came."""
    products = Provenance(options.made_in).unlisted()
    names = (os.fsdecode(one.path) for one in products if one.mark == unlisted_mark(one.path))
    return [name for name in names if name not in sources]


def _failed_attempts(workflows: list[FlowOptions], latest: list[str]) -> list[bytes]:
    """The directories that hold their files."""
    patterns = ("failed/*", "failed/*/task-*")
    earlier = [str(path) for one in workflows for each in patterns for path in one.directory.glob(each)]
    return [os.fsencode(path) for path in (*latest, *earlier) if not os.path.islink(path)]


def clean(options: FlowOptions, which: str) -> list[str]:
    """`which` is all, intermediates (outputs that a rule reads) or outputs (the rest). Names what went."""
    workflows = list(_with_subworkflows(options, set()))
    records = [path for member, _ in workflows for path in _records(member)]
    # What a sub-workflow takes for a source may be its parent's output. Any other must stay.
    made = {name for _, graph in workflows for name in graph.maker}
    top = workflows[0][1]
    sources = [
        *top.sources,
        *(s for _, graph in workflows for s in graph.sources if graph.key(s) not in made),
    ]
    plans = [(member, graph, Outputs(graph, sources)) for member, graph in workflows]
    failed = [name for name in glob.glob(f"{FAILED_PREFIX}*") if name.removeprefix(FAILED_PREFIX).isdecimal()]
    if which == "all" and not (options.force or options.dry_run):
        hold_failed(_failed_attempts([member for member, _ in workflows], failed), made)
    gone: list[str] = []
    for member, graph, outputs in reversed(plans):
        member.dry_run, member.force = options.dry_run, options.force
        for name in sorted(outputs.kept):
            say(f"kept {name}, which holds source files")
        unlisted = _unlisted(member, set(sources)) if which == "all" else []
        gone += [name for name in unlisted if options.dry_run or remove(name)]
        gone += _delete(member, graph, _chosen(graph, outputs, which))
    if which == "all":
        records += failed
        gone += [name for name in records if (os.path.lexists(name) if options.dry_run else remove(name))]
    say_held(made)
    return list(dict.fromkeys(gone))
