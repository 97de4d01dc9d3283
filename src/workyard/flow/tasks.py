"""Turn rules into tasks."""

import os
import secrets
from collections.abc import Collection, Container, Iterator

from workyard.client.session.session import Session
from workyard.flow.graph import Graph
from workyard.flow.options import FlowOptions
from workyard.flow.outputs import Outputs
from workyard.flow.rules import Rule, RuleSettings
from workyard.flow.unlisted import Unlisted, redirected_into
from workyard.model.amounts import parse_amount
from workyard.model.errors import BadInput, printable
from workyard.model.resources import POSITIONAL, Request
from workyard.model.task import Extra, Input, Output, Place, Spec
from workyard.shell.tools import written_arguments
from workyard.system.trees import is_within, split_upward

# An output written on another host may take this long to show up here.
_REMOTE_OUTPUT_WAIT_S = 5.0
_MOST_LEVELS_ABOVE = 32


def _environment_to_send() -> dict[bytes, bytes]:
    """All but what describes this machine or this batch job."""
    own = (
        b"SLURM_JOB",
        b"SLURM_STEP",
        b"SLURM_CPU",
        b"PBS_",
        b"LSB_",
        b"_CONDOR_",
        b"CUDA_",
        b"TMPDIR",
        b"HOSTNAME",
    )
    return {name: value for name, value in os.environb.items() if not name.startswith(own)}


def _leaves_sandbox(name: str, may_climb: bool) -> bool:
    if ".." not in name:
        return name[0] == "/"
    return not is_within(os.fsencode(name), _MOST_LEVELS_ABOVE if may_climb else 0)


def _levels_above(rule: Rule) -> int:
    """How far above its sandbox a rule's files lie."""
    renamed = rule.renamed or {}
    names = (renamed.get(name, name) for name in (*rule.inputs, *rule.outputs))
    return max((split_upward(os.fsencode(name))[0] for name in names if name[0] == "."), default=0)


class Tasks:
    """Making one refuses a rule whose files cannot reach the place where it runs."""

    def __init__(self, graph: Graph, outputs: Outputs, options: FlowOptions, absent: Container[str]) -> None:
        self.local_feature = f"submitter-{secrets.token_hex(4)}"
        self._graph, self._outputs, self._options, self._absent = graph, outputs, options, absent
        self._here = os.path.join(os.getcwdb(), b"")
        self._unlisted = Unlisted(graph)
        self._specs: dict[tuple[int, bool, int], Spec] = {}
        shared = [*options.pool.shared, options.wrapping.singularity] if options.pool else []
        self._shared = tuple(
            {
                os.path.join(spell(path), "")
                for path in shared
                if path
                for spell in (os.path.abspath, os.path.realpath)
            }
        )
        self._any_sandboxed = False
        checked: set[int] = set()
        for number in graph.needed:
            rule = graph.rules[number]
            if id(rule.settings) not in checked:
                checked.add(id(rule.settings))
                try:
                    self.request(rule.settings)
                except BadInput as error:
                    raise graph.workflow.error(number, error.args[0], error.hint) from None
            if self._is_sandboxed(rule):
                self._any_sandboxed = True
                self._check(number, rule)

    def is_local(self, rule: Rule) -> bool:
        return rule.settings.local or not self._options.pool

    def _is_sandboxed(self, rule: Rule) -> bool:
        return bool(rule.renamed) or self._options.sandbox or not self._runs_in_place(rule)

    def own_outputs(self, rule: Rule) -> list[str]:
        """Those to take away if the rule does not finish. A sub-workflow that runs here sees to its own."""
        if rule.child and not self._is_sandboxed(rule):
            return []
        return [name for name in rule.outputs if name not in self._outputs.containers]

    def listed(self) -> Iterator[str]:
        """For `Provenance.note_listed`; nothing if no file can return unlisted."""
        graph = self._graph
        if self._any_sandboxed and not self._options.as_stock:
            yield from graph.sources
            yield from (name if name in self._outputs.containers else f"{name}/" for name in graph.maker)

    def _runs_in_place(self, rule: Rule) -> bool:
        pool = self._options.pool
        has_no_files = not (rule.inputs or rule.outputs or self._options.as_stock)
        return rule.settings.local or not pool or pool.in_place or has_no_files

    def _check(self, number: int, rule: Rule) -> None:
        error, renamed = self._graph.workflow.error, rule.renamed or {}
        for name in (*rule.inputs, *rule.outputs):
            there = renamed.get(name, name)
            if _leaves_sandbox(there, not self._options.as_stock) and not (
                there[0] == "/" and name == there and self._is_seen(rule, name)
            ):
                raise error(
                    number,
                    f"{there} lies outside the directory in which this rule will run",
                    hint="rename it; or if every worker sees it, give its absolute name and --shared-fs DIR"
                    + ", or give --in-place" * (not self._options.as_stock),
                )
        for name in self._outputs.kept.intersection(rule.outputs) if self._outputs.kept else ():
            if name[0] != "/" or name in renamed:
                message = f"the output {name} holds source files, which a worker's copy would replace"
                raise error(number, message, hint="name the files that the rule makes, or make it local")
        for files in (rule.inputs, rule.outputs) if renamed else ():
            if len({renamed.get(name, name) for name in files}) < len(files):
                raise error(number, "two files of this rule have the same name after renaming")

    def _is_seen(self, rule: Rule, name: str) -> bool:
        return self._runs_in_place(rule) or f"{name}/".startswith(self._shared)

    def spec(self, session: Session, rule: Rule) -> Spec:
        sandboxed = self._is_sandboxed(rule)
        key = id(rule.settings), sandboxed, _levels_above(rule) if sandboxed else 0
        if key not in self._specs:
            template, program_env = (
                self._template(rule, *key[1:]),
                b"" if self._options.as_stock else session.environment(),
            )
            self._specs[key] = session.spec(template, origin=session.origin(), program_env=program_env)
        return self._specs[key]

    def request(self, settings: RuleSettings) -> Request:
        """Stock has no fractions."""
        amounts = settings.request.rounded_up(POSITIONAL if self._options.as_stock else ())
        stated = {name: parse_amount(name, amount) for name, amount in amounts.items() if amount}
        return Request.of(stated).filled(self._options.defaults)

    def _template(self, rule: Rule, sandboxed: bool, levels_above: int) -> Spec:
        options, settings = self._options, rule.settings
        pool = None if settings.local else options.pool
        nodes = settings.nodes if pool and not options.as_stock else 0
        wait_s = _REMOTE_OUTPUT_WAIT_S if pool else 0.0
        return Spec(
            id=0,
            category=printable(settings.category),
            category_is_chosen=True,
            request=self.request(settings),
            features=(self.local_feature,) if options.pool and settings.local else (),
            env={os.fsencode(name): os.fsencode(value) for name, value in settings.environment},
            inherited_env=_environment_to_send() if pool and pool.send_environment else {},
            # Stock runs all of a rule's processes on one node.
            nodes=nodes or 1,
            states_nodes=bool(nodes),
            pin=options.pin,
            place=Place.SANDBOX if sandboxed else Place.ORIGIN,
            timeout_s=settings.wall_time_s or None,
            grace_s=options.grace_s if settings.grace_s is None else settings.grace_s,
            checkpoint=options.checkpoint if settings.checkpoint is None else settings.checkpoint,
            retries=options.retries,
            shell=os.fsencode(options.shell),
            pipefail=options.pipefail,
            stock_shell=options.as_stock,
            made_in=options.made_in,
            keeps_failed=options.keep_failed_outputs,
            keeps_edits=True,
            mirrors_origin=sandboxed and not options.as_stock,
            # A container need not see what a link leads to.
            links_inputs=sandboxed and options.link_inputs and not options.wrapping.has_container,
            links_writable=sandboxed and options.link_writable,
            levels_above=levels_above,
            output_grace_s=wait_s if options.output_wait_s is None else options.output_wait_s,
            whole_worker=bool(pool and pool.whole_worker),
            # Stock takes a local rule's size as a budget, and workflows rely on that.
            enforce=bool(pool) or not options.as_stock,
        )

    def extra(self, rule: Rule, spec: Spec, deleted: Collection[str]) -> Extra:
        sandboxed, renamed, here = spec.place is Place.SANDBOX, rule.renamed or {}, self._here
        containers = self._outputs.containers
        inputs, outputs = [], []
        # A rule is the same rule in whatever order it lists its files.
        for name in sorted(rule.inputs):
            path, there = os.fsencode(name), renamed.get(name, name)
            staged = sandboxed and there[0] != "/"
            if not staged and name in self._outputs.written_sources:
                paths = map(os.fsencode, self._outputs.sources_in(name))
                inputs += [Input(one, os.path.join(here, one), staged=False) for one in paths]
            elif staged or name not in self._absent:
                shallow = name in containers and name not in self._outputs.kept
                whole = path if name[0] == "/" else here + path
                inputs.append(
                    Input(
                        path if there is name else os.fsencode(there), whole, staged=staged, shallow=shallow
                    )
                )
        for name in sorted(rule.outputs):
            path, there = os.fsencode(name), renamed.get(name, name)
            outputs.append(
                Output(
                    path if there is name else os.fsencode(there),
                    path if name[0] == "/" else here + path,
                    staged=sandboxed and there[0] != "/",
                    shallow=name in containers,
                    keep=name in self._outputs.kept or bool(rule.child and not sandboxed),
                    deleted=bool(deleted) and self._graph.key(name) in deleted,
                )
            )
        extra = Extra(
            inputs=inputs, outputs=outputs, label=printable(rule.outputs[0]) if rule.outputs else ""
        )
        if rule.script:
            extra.script = os.fsencode(rule.script)
        if not self._options.as_stock and self._unlisted.watch(rule, spec, extra):
            extra.starts_early = self._can_be_undone(rule, sandboxed)
        if spec.mirrors_origin:
            extra.directories = redirected_into(rule, spec.levels_above)
        return extra

    def _can_be_undone(self, rule: Rule, sandboxed: bool) -> bool:
        """Its outputs are cleared before each attempt, it has no other effect, and it is given no source."""
        graph, containers = self._graph, self._outputs.containers
        for name in rule.inputs:
            if (name[0] == "/" or not sandboxed) and (name in containers or graph.key(name) in graph.sources):
                return False
        if not rule.outputs or not containers.isdisjoint(rule.outputs):
            return False
        if (written := written_arguments(rule.command)) is None:
            return False
        # A sandbox keeps unlisted files back. Without one, it may write only outputs and their directories.
        return sandboxed or all(
            any(f"{out}/".startswith(f"{name}/") for out in rule.outputs) for name in written
        )
