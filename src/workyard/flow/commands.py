"""Complete each rule's command: start its sub-workflow, wrap it, and check its outputs' sizes."""

import shlex
import sys

from workyard import jx
from workyard.flow.options import FlowOptions
from workyard.flow.rules import Rule, Workflow
from workyard.flow.wrappers import Wrapping

MAX_DEPTH = 16


def _sub_workflow(rule: Rule, options: FlowOptions) -> str:
    child = rule.child
    assert child
    words = ["-m", "workyard", "flow", f"--{child.format}", f"--depth={options.depth + 1}"]
    words += [f"--shell={options.shell}"] * bool(options.shell) + ["--no-pipefail"] * (not options.pipefail)
    words += [f"--jx-define={name}={jx.dumps(value, exact=True)}" for name, value in child.arguments.items()]
    words += ["--", (rule.renamed or {}).get(child.path, child.path)]
    # A worker on another filesystem has its own Python.
    return f'"$(command -v {shlex.quote(sys.executable)} || echo python3)" {shlex.join(words)}'


def _refusing_empty_outputs(rule: Rule, command: str) -> str:
    names = shlex.join((rule.renamed or {}).get(name, name) for name in rule.outputs)
    check = 'if [ -f "$f" ] && [ ! -s "$f" ]; then echo "$f is empty" >&2; exit 1; fi'
    return f"(\n{command}\n) && for f in {names}; do {check}; done"


def complete(workflow: Workflow, options: FlowOptions) -> None:
    wrapped = options.wrapping != Wrapping()
    for number, rule in enumerate(workflow.rules):
        if rule.child:
            if options.depth >= MAX_DEPTH:
                raise workflow.error(
                    number, f"sub-workflows are nested more than the limit of {MAX_DEPTH} deep"
                )
            rule.command = _sub_workflow(rule, options)
        if wrapped:
            options.wrapping.apply(
                rule, number, None if options.as_stock else (options.shell, options.pipefail)
            )
        if options.refuse_empty_outputs and rule.outputs:
            rule.command = _refusing_empty_outputs(rule, rule.command)
            rule.script = rule.script and _refusing_empty_outputs(rule, rule.script)
