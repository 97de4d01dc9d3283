"""`makeflow_viz`: a workflow's rules and files as a graph for Graphviz or Cytoscape, or its rules as JSON."""

import argparse
import json
import math
import os
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.sax.saxutils import quoteattr

from workyard.flow.drawing import dot_string
from workyard.flow.graph import Graph
from workyard.flow.rules import Rule
from workyard.model.errors import printable
from workyard.workqueue.options import StockParser
from workyard.workqueue.workflow_file import add_workflow_flags, read_workflow


class _Picture(NamedTuple):
    """Labels by node, and edges between nodes. As on stock, rule 3 is the node N3."""

    rules: dict[str, str]
    files: dict[str, str]
    edges: list[tuple[str, str]]


def _resources(rule: Rule) -> dict[str, Any]:
    more = {"wall-time": rule.settings.wall_time_s, "mpi-processes": rule.settings.nodes}
    return {**rule.settings.request.amounts, **{name: amount for name, amount in more.items() if amount}}


def _picture(graph: Graph, args: argparse.Namespace) -> _Picture:
    programs = [next(iter(rule.title().split()), "") for rule in graph.rules]
    uses, firsts = Counter(programs), dict[str, int]()
    rules, files, edges = {}, dict[str, str](), []

    def file_node(name: str) -> str:
        return files.setdefault(graph.key(name), f"F{len(files)}")

    for number, (rule, program) in enumerate(zip(graph.rules, programs, strict=True)):
        label = str(number) if args.dot_task_id else program
        if args.dot_details:
            label += "".join(f"\n{name}: {amount}" for name, amount in _resources(rule).items())
        if args.dot_merge_similar and uses[program] > 1:
            number, label = firsts.setdefault(program, number), f"{program} x{uses[program]}"
        rules[node := f"N{number}"] = label
        edges += [(file_node(name), node) for name in rule.inputs]
        edges += [(node, file_node(name)) for name in rule.outputs]
    return _Picture(rules, {node: name for name, node in files.items()}, list(dict.fromkeys(edges)))


def _dot(picture: _Picture, args: argparse.Namespace) -> Iterator[str]:
    yield "digraph {"
    for kind in ("graph", "node", "edge"):
        if attributes := vars(args)[f"dot_{kind}_attr"]:
            yield f"{kind} [{attributes}];"
    style = "filled" if args.dot_no_labels else "solid"
    for labels, look, attributes in (
        (picture.rules, "shape=ellipse, color=green", args.dot_task_attr),
        (picture.files, "shape=box, color=blue", args.dot_file_attr),
    ):
        yield f"{{ node [{look}, style={style}] [{attributes}];"
        for node, label in labels.items():
            width = ""
            if args.dot_proportional and labels is picture.files and os.path.isfile(label):
                size = os.path.getsize(label)
                label, width = (
                    f"{label}\nsize:{size // 1024}kb",
                    f", width={1 + math.log10(1 + size) / 2:.2f}",
                )
            yield f"{node} [label={dot_string('' if args.dot_no_labels else label)}{width}];"
        yield "}"
    yield from (f"{source} -> {target};" for source, target in picture.edges)
    yield "}"


def _xgmml(picture: _Picture) -> Iterator[str]:
    yield '<?xml version="1.0"?>\n<graph label="workflow" directed="1" xmlns="http://www.cs.rpi.edu/XGMML">'
    for node, label in (picture.rules | picture.files).items():
        text = quoteattr(printable(label)).encode("ascii", "xmlcharrefreplace").decode()
        kind = f'<att name="process" value="{int(node in picture.rules)}" type="boolean"/>'
        yield f'  <node id="{node}" label={text}>{kind}</node>'
    yield from (f'  <edge source="{source}" target="{target}"/>' for source, target in picture.edges)
    yield "</graph>"


def _as_json(rule: Rule) -> dict[str, Any]:
    """Each rule carries all its settings, so the result runs as the workflow did."""
    renamed, settings = rule.renamed or {}, rule.settings
    inputs, outputs = (
        [{"dag_name": name, "task_name": renamed[name]} if name in renamed else name for name in names]
        for names in (rule.inputs, rule.outputs)
    )
    work: dict[str, Any] = {"command": rule.command}
    if rule.child and rule.child.format == "classic":
        work = {"command": shlex.join(["makeflow", rule.child.path])}
    elif rule.child:
        work = {"workflow": rule.child.path, "args": rule.child.arguments}
    stated = {
        "category": settings.category != "default" and settings.category,
        "local_job": settings.local,
        "resources": _resources(rule),
        "environment": dict(settings.environment),
    }
    return work | {"inputs": inputs, "outputs": outputs} | {key: one for key, one in stated.items() if one}


def main(argv: list[str]) -> int:
    parser = StockParser("makeflow_viz", "Print a workflow as a graph.", debugging=False)
    add_workflow_flags(parser)
    add = parser.add_argument
    add("-D", "--display", choices=["dot", "cyto", "json"], default="dot")
    for flag, text in {
        "merge-similar": "one node for the rules that run one program",
        "proportional": "larger boxes for larger files",
        "no-labels": "only shapes",
        "details": "show each rule's resources",
        "task-id": "label rules by number",
    }.items():
        add(f"--dot-{flag}", action="store_true", help=text)
    for kind in ("graph", "node", "edge", "task", "file"):
        add(f"--dot-{kind}-attr", default="", metavar="NAME=VALUE,...")
    args = parser.parse_args(argv)
    graph = read_workflow(args)
    if args.display == "json":
        print(json.dumps({"rules": list(map(_as_json, graph.rules))}, indent=2))
    else:
        picture = _picture(graph, args)
        print(*(_dot(picture, args) if args.display == "dot" else _xgmml(picture)), sep="\n")
    return 0
