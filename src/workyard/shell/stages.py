"""Make a shell report the stages of its pipelines that fail.

Bash's own `pipefail` will not do. It fails `gen | head`, and sends `if zcat big | grep -q x` down the wrong
branch. Instead the command's text is given watchers, which change no exit status. In outline,

    a | b; c        becomes        { ( watch 0; ( a ) ) | b; check 1; }; c

`watch` sets a trap that runs when `a` has ended. If `a` failed, the trap asks whether the pipe still has a
reader. The watcher holds the pipe open meanwhile, so the reader has seen no end of file: if it has left, it
had all that it wanted, and `a` is excused. But a stage that never started, or never tried to write, cannot
have failed for want of a reader.

Status 1 of `grep` is excused too. But the 1 of `grep x < missing` is the shell's, and that of
`(cd d && grep x f)` may be `cd`'s. In such a stage `grep` reports its own 1, and only that excuses the stage.

A test, as in `a | b || exit 1`, sees only the status of `b`. If `b` failed, the command deals with that. If
not, a failure of `a` would go unseen. So there a watcher only exits with its verdict, and the check after the
pipeline reports it if `b` succeeded. That takes bash's PIPESTATUS. But `if a | grep -q x` only asks whether
`a` printed something. A yes holds however `a` ends, and whether `grep` has left by then is a race.
"""

import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from workyard.shell.tree import Command, Pipeline, Script, Stage

NOT_STARTED = (126, 127)
"""A shell's statuses for a program that it cannot run, or cannot find."""
_ANSWERS_WITH_ONE = re.compile(rb"(?:.*/)?(?:[^/]*grep|diff|cmp)", re.DOTALL).fullmatch
_SHOWS_THE_SHELL = ("jobs", "trap")
_LOOPS = ("for", "while", "until", "select")
_START = attrgetter("start")
_LABEL_LENGTH = 80
_is_quiet_option = re.compile(r"--quiet|--silent|-[A-Za-z]*q[A-Za-z]*").fullmatch
_sends_signal = re.compile(r"(?:^|[\s;&|(/])p?kill(?:all)?(?:$|\s)").search

# A pipe with no reader counts as ready to be read. Only bash can ask that, so other shells try to write.
_READER_LEFT = (
    'if [ "${BASH_VERSION-}" ]; then builtin read -t 0 <&1; else ! (trap "" PIPE; command echo); fi'
)
# /proc/self/io counts the calls of `write`, failed or not, by the watcher and all that it has waited for.
_FUNCTIONS = (
    "_wy_report() { %(report)s; }; "
    "_wy_silent() { while read -r _wy_line; do case $_wy_line in syscw:*) break;; esac; done "
    '</proc/self/io && [ "$_wy_line" = "syscw: 0" ]; }; '
    "_wy_cut_off() { case $1 in 126|127) return 1;; 141) ;; *) _wy_silent && return 1;; esac; "
    "%(reader_left)s; }; "
    '_wy_ended() { case $1 in 0|"$3") ;; *) case $4 in pipe) _wy_cut_off "$1" && return 0;; esac; '
    '_wy_report "$1" "$2";; esac; }; '
    '_wy_watch() { set -- "$?" "$@"; '
    'trap "{ _wy_ended \\"\\$?\\" $2 $3 $4; } 2>/dev/null" EXIT; return "$1"; }; '
    '_wy_check() { set -- "$?" "$@"; _wy_ended "$@"; return "$1"; }; '
)
_TEST_FUNCTIONS = (
    '_wy_verdict() { _wy_report() { exit "$1"; }; _wy_ended "$@"; exit 0; }; '
    '_wy_judge() { set -- "$?" "$@"; '
    'trap "{ _wy_verdict \\"\\$?\\" $2 $3 $4; } 2>/dev/null" EXIT; return "$1"; }; '
    '_wy_unseen() { case $? in 0) ;; *) return "$?";; esac; while [ "$#" != 0 ]; do '
    'case $1 in 0|"") ;; *) _wy_report "$1" "$2";; esac; shift 2; done; }; '
)
_ANSWER_FUNCTION = '_wy_answer() { set -- "$?" "$1"; case $1 in 1) _wy_report 0 "$2";; esac; return "$1"; }; '


class WatchedStage(NamedTuple):
    text: str
    is_last: bool
    answerer: int | None
    """The offset of the command, if any, whose own status 1 excuses it."""


class Watched(NamedTuple):
    text: str
    stages: list[WatchedStage]

    def failures(self, reports: bytes) -> Iterator[tuple[WatchedStage, int]]:
        """With their statuses. Each line is a status and a stage's number, or 0 and an answerer's offset."""
        answers, excused = Counter[int | None](), Counter[int]()
        for line in reports.splitlines():
            status, number = map(int, line.split())
            if not status:
                answers[number] += 1
            elif status == 1 and excused[number] < answers[self.stages[number].answerer]:
                excused[number] += 1
            else:
                yield self.stages[number], status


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
    kills = any(_sends_signal(word.text) for command in script.commands for word in command.words)
    for pipeline in script.pipelines:
        if pipeline.top_level and not pipeline.may_fail and not (pipeline.background and kills):
            (writer.watch_tested if pipeline.tested else writer.watch)(pipeline)
    if not writer.stages:
        return Watched(script.text, [])
    # All on the first line, so that the shell's messages keep their line numbers.
    functions = _FUNCTIONS % {"report": report, "reader_left": _READER_LEFT}
    functions += _TEST_FUNCTIONS * writer.has_tests + _ANSWER_FUNCTION * bool(writer.answerers)
    return Watched(functions + writer.text(), writer.stages)


class _Writer:
    def __init__(self, script: Script) -> None:
        self.stages: list[WatchedStage] = []
        self.answerers: set[int] = set()
        self.has_tests = False
        self._text, self._commands = script.text, script.commands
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

    def watch_tested(self, pipeline: Pipeline) -> None:
        # A command that looks at its stages itself would see the verdicts in place of their statuses.
        if "PIPESTATUS" in self._text or "pipefail" in self._text:
            return
        *firsts, last = pipeline.stages
        if _only_asks(last.command):
            return
        verdicts = ""
        for place, stage in enumerate(firsts):
            if self._watch_stage(stage, "_wy_judge"):
                verdicts += f' "${{BASH_VERSION:+${{PIPESTATUS[{place}]}}}}" {len(self.stages) - 1}'
        if verdicts:
            self.has_tests = True
            check = f"{{ _wy_unseen{verdicts} && :; }} 2>/dev/null"
            self._enclose(firsts[0].command.start, last.command.end, "{ ", f" ; {check}; }}")

    def text(self) -> str:
        pieces, done = [], 0
        for at in sorted({*self._openers, *self._closers}):
            pieces += [self._text[done:at], *self._closers.get(at, ()), *reversed(self._openers.get(at, []))]
            done = at
        return "".join([*pieces, self._text[done:]])

    def _watch_stage(self, stage: Stage, function: str = "_wy_watch") -> bool:
        command = stage.command
        # A watcher would change what these see.
        if _program(command) in _SHOWS_THE_SHELL or "PIPESTATUS" in self._text[command.start : command.end]:
            return False
        merge = " 2>&1" if stage.pipe == "|&" else ""
        self._enclose(command.start, command.end, f"( {self._call(function, stage)}; ( ", f"{merge} ) )")
        return True

    def _call(self, function: str, stage: Stage) -> str:
        command = stage.command
        is_alone = not (command.keyword or command.redirections)
        excused = excused_status(os.fsencode(_program(command))) if is_alone else 0
        answerer = None if is_alone else self._add_answerer(command)
        self.stages.append(
            WatchedStage(label(self._text[command.start : command.end]), not stage.pipe, answerer)
        )
        arguments = f"{len(self.stages) - 1} {excused} {'pipe' if stage.pipe else 'last'}"
        # The function hands on $?. `&& :` keeps `set -e` from acting on that, and the braces hide `set -x`.
        return f"{{ {function} {arguments} && :; }} 2>/dev/null"

    def _add_answerer(self, stage: Command) -> int | None:
        """If the stage ends with `grep` or the like, have that report its own status 1."""
        first, after = (bisect_left(self._commands, at, key=_START) for at in (stage.start, stage.end))
        inside = self._commands[first:after]
        last = max((one for one in inside if not one.keyword), key=lambda one: one.end, default=stage)
        if not excused_status(os.fsencode(_program(last))):
            return None
        # One turn of a loop must not excuse a later one that stops short of that command.
        text = self._text[stage.start : last.start]
        if any(one.keyword in _LOOPS for one in inside) and ("&&" in text or "exit" in text):
            return None
        if last.start not in self.answerers:
            self.answerers.add(last.start)
            # Innermost, and with the redirections that follow its words left outside.
            self._openers.setdefault(last.start, []).insert(0, "{ ")
            self._closers.setdefault(last.words[-1].end, []).insert(0, f" || _wy_answer {last.start}; }} ")
        return last.start

    def _enclose(self, start: int, end: int, opener: str, closer: str) -> None:
        self._openers.setdefault(start, []).append(opener)
        self._closers.setdefault(end, []).append(closer)


def _only_asks(command: Command) -> bool:
    """Whether it is a `grep` whose matches go nowhere."""
    return _program(command).endswith("grep") and (
        any(_is_quiet_option(word.text) for word in command.words)
        or any(one.descriptor in ("", "1") and one.target.text == os.devnull for one in command.redirections)
    )


def _program(command: Command) -> str:
    return command.words[0].text if command.words and not command.keyword else ""
