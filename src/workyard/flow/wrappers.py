"""Commands that every rule's command runs inside: the user's own, and container runtimes."""

import os
import re
import shlex
from collections.abc import Callable

from msgspec import Struct

from workyard.flow.rules import Rule, file_name
from workyard.model.resources import variable_for
from workyard.shell import portable


def _double_quoted(command: str) -> str:
    return '"' + re.sub(r'["$`\\]', r"\\\g<0>", command) + '"'


class Wrapping(Struct, frozen=True, kw_only=True):
    """In a wrapper, `{}` is the command, `[]` the command quoted, and `%%` the rule's number."""

    wrappers: tuple[str, ...] = ()
    # Each is NAME or NAME=NAME_IN_SANDBOX.
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    singularity: str = ""
    docker: str = ""
    container_options: tuple[str, ...] = ()

    @property
    def has_container(self) -> bool:
        return bool(self.singularity or self.docker)

    def apply(self, rule: Rule, number: int, shell: tuple[str, bool] | None) -> None:
        """Give a rule, whose command must be complete, its wrappers and their files.

        `shell` has the options `shell` and `pipefail`, which then hold inside each `sh -c` too.
        """
        if shell:
            name, pipefail = os.fsencode(shell[0]), shell[1]
            rule.script = self._wrapped(
                rule, number, lambda text: os.fsdecode(portable.for_sh(os.fsencode(text), name, pipefail))
            )
        rule.command = self._wrapped(rule, number, str)
        if rule.script == rule.command:
            rule.script = ""
        image = (self.singularity,) if os.path.exists(self.singularity) else ()
        rule.inputs = _with_files(rule, rule.inputs + tuple(map(file_name, image)), self.inputs, number)
        rule.outputs = _with_files(rule, rule.outputs, self.outputs, number)

    def _wrapped(self, rule: Rule, number: int, for_sh: Callable[[str], str]) -> str:
        command = self._contained(rule, for_sh(rule.command)) if self.has_container else rule.command
        for wrapper in self.wrappers:
            wrapper = wrapper.replace("%%", str(number))
            if "{}" in wrapper:
                command = wrapper.replace("{}", command, 1)
            elif "[]" in wrapper:
                command = wrapper.replace("[]", _double_quoted(command), 1)
            else:
                command = f"{wrapper} /bin/sh -c {_double_quoted(for_sh(command))}"
        return command

    def _contained(self, rule: Rule, command: str) -> str:
        options = "".join(f"{option} " for option in self.container_options)
        inner = f"sh -c {shlex.quote(command)}"
        if self.singularity:
            return f'singularity exec --home "$PWD" {options}{shlex.quote(self.singularity)} {inner}'
        items = (variable_for(name) for name, _ in rule.settings.request.named)
        names = ["CORES", "OMP_NUM_THREADS", *items, *(name for name, _ in rule.settings.environment)]
        passed = "".join(f"-e {shlex.quote(name)} " for name in names)
        here = '--user "$(id -u):$(id -g)" -v "$PWD:$PWD" -w "$PWD"'
        return f"docker run --rm {here} {passed}{options}{shlex.quote(self.docker)} {inner}"


def _with_files(rule: Rule, names: tuple[str, ...], extra: tuple[str, ...], number: int) -> tuple[str, ...]:
    for text in extra:
        here, _, there = text.replace("%%", str(number)).partition("=")
        names += (file_name(here),)
        if there:
            rule.renamed = {**(rule.renamed or {}), names[-1]: file_name(there)}
    return tuple(dict.fromkeys(names))
