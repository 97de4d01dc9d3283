"""Make a shell report the stages of its pipelines that fail.

Bash's own `pipefail` will not do. It fails `gen | head`, and sends `if zcat big | grep -q x` down the wrong
branch. Instead the command's text is given watchers, which change no exit status. In outline,

    a | b; c        becomes        { ( watch 0; ( a ) ) | b; check 1; }; c

`watch` sets a trap that runs when `a` has ended. If `a` failed, the trap asks whether the pipe still has a
reader. The watcher holds the pipe open meanwhile, so the reader has seen no end of file: if it has left, it
had all that it wanted, and `a` is excused.
"""

import os
import re
from typing import NamedTuple

from workyard.shell.tree import Pipeline, Script, Stage

_ANSWERS_WITH_ONE = re.compile(rb"(?:.*/)?(?:[^/]*grep|diff|cmp)", re.DOTALL).fullmatch
_SHOWS_THE_SHELL = ("jobs", "trap")
_LABEL_LENGTH = 80

# A pipe with no reader counts as ready to be read. Only bash can ask that, so other shells try to write.
_READER_LEFT = (
    'if [ "${BASH_VERSION-}" ]; then builtin read -t 0 <&1; else ! (trap "" PIPE; command echo); fi'
)
_FUNCTIONS = (
    "_wy_report() { %(report)s; }; "
    '_wy_ended() { case $1 in 0|"$3") ;; *) case $4 in pipe) %(reader_left)s && return 0;; esac; '
    '_wy_report "$1" "$2";; esac; }; '
    '_wy_watch() { set -- "$?" "$@"; '
    'trap "{ _wy_ended \\"\\$?\\" $2 $3 $4; } 2>/dev/null" EXIT; return "$1"; }; '
    '_wy_check() { set -- "$?" "$@"; _wy_ended "$@"; return "$1"; }; '
)


class Watched(NamedTuple):
    text: str
    stages: list[tuple[str, bool]]
    """By number: a stage's text, and whether it is the last of its pipeline."""


def excused_status(program: bytes) -> int:
    """The status besides 0 that is no failure: `grep` found nothing, or `diff` found something."""
    return 1 if _ANSWERS_WITH_ONE(program) else 0


def label(stage: str) -> str:
    """A stage's text, fit for one line of a message."""
    text = " ".join(stage[: 2 * _LABEL_LENGTH].split())
    return text if len(text) <= _LABEL_LENGTH else text[: _LABEL_LENGTH - 3] + "..."


def watch(script: Script, report: str) -> Watched:
    """`report` is a command to run for each failure, with the status in $1 and the stage's number in $2."""
    writer = _Writer(script)
    # A signal meant for a job in the background would reach only its watchers.
    kills = "kill" in script.text
    for pipeline in script.pipelines:
        if pipeline.top_level and not pipeline.tested and not (pipeline.background and kills):
            writer.watch(pipeline)
    if not writer.stages:
        return Watched(script.text, [])
    # All on the first line, so that the shell's messages keep their line numbers.
    functions = _FUNCTIONS % {"report": report, "reader_left": _READER_LEFT}
    return Watched(functions + writer.text(), writer.stages)


class _Writer:
    def __init__(self, script: Script) -> None:
        self.stages: list[tuple[str, bool]] = []
        self._text = script.text
        # A check after the pipeline saves a process, but replaces PIPESTATUS. With `lastpipe` the last
        # stage must run in the shell itself.
        self._checks_after = "PIPESTATUS" not in script.text or "lastpipe" in script.text
        self._openers: dict[int, list[str]] = {}
        self._closers: dict[int, list[str]] = {}

    def watch(self, pipeline: Pipeline) -> None:
        """Pipelines inside its stages must have been watched already."""
        *firsts, last = pipeline.stages
        for stage in firsts:
            self._watch_stage(stage)
        if not self._checks_after:
            self._watch_stage(last)
        elif "PIPESTATUS" not in self._text:
            check = self._call("_wy_check", last)
            self._enclose(firsts[0].command.start, last.command.end, "{ ", f" ; {check}; }}")

    def text(self) -> str:
        pieces, done = [], 0
        for at in sorted({*self._openers, *self._closers}):
            pieces += [self._text[done:at], *self._closers.get(at, ()), *reversed(self._openers.get(at, []))]
            done = at
        return "".join([*pieces, self._text[done:]])

    def _watch_stage(self, stage: Stage) -> None:
        command = stage.command
        # A watcher would change what these see.
        if _program(stage) in _SHOWS_THE_SHELL or "PIPESTATUS" in self._text[command.start : command.end]:
            return
        merge = " 2>&1" if stage.pipe == "|&" else ""
        self._enclose(command.start, command.end, f"( {self._call('_wy_watch', stage)}; ( ", f"{merge} ) )")

    def _call(self, function: str, stage: Stage) -> str:
        self.stages.append((label(self._text[stage.command.start : stage.command.end]), not stage.pipe))
        excused = excused_status(os.fsencode(_program(stage)))
        arguments = f"{len(self.stages) - 1} {excused} {'pipe' if stage.pipe else 'last'}"
        # The function hands on $?. `&& :` keeps `set -e` from acting on that, and the braces hide `set -x`.
        return f"{{ {function} {arguments} && :; }} 2>/dev/null"

    def _enclose(self, start: int, end: int, opener: str, closer: str) -> None:
        self._openers.setdefault(start, []).append(opener)
        self._closers.setdefault(end, []).append(closer)


def _program(stage: Stage) -> str:
    command = stage.command
    return command.words[0].text if command.words and not command.keyword else ""
