"""Give a command its shell and its pipeline checks where only `sh -c` will start it.

That is so on a stock Work Queue worker, and inside a workflow's wrapper or container. The text made here
looks for bash when it runs. A failed stage says so on stderr, and signals the outer shell, which then fails.
"""

import os
import shlex

from workyard.shell import dialects, plain, stages
from workyard.shell.grammar import read
from workyard.shell.scanner import Unreadable

_ARGUMENT_LIMIT = 100_000
_REPORT = (
    'case $2:$1 in %s esac; command echo "the pipeline\'s stage \\`$_wy_stage\\` failed with exit code $1" '
    '>>"/proc/$PPID/fd/2" || :; command kill -USR2 "$PPID"'
)
# As `Watched.failures` does, with a file for each count.
_ANSWERS = '%(answerer)d:0) echo >>"$_wy_counts/a%(answerer)d"; return 0;;'
_EXCUSES = (
    '%(stage)d:1) echo >>"$_wy_counts/s%(stage)d"; '
    '[ $(wc -l <"$_wy_counts/s%(stage)d") -le $(wc -l <"$_wy_counts/a%(answerer)d") ] && return 0; '
)
# BASH_ENV is kept from the shell itself, and handed on to the scripts that it runs.
_HIDE_START_UP = "_wy_start_up=${BASH_ENV-} BASH_ENV="
_RESTORE_START_UP = '[ -z "$_wy_start_up" ] || BASH_ENV=$_wy_start_up; '


def for_sh(command: bytes, shell: bytes, pipefail: bool, ok_exit: tuple[int, ...] = (0,)) -> bytes:
    """The arguments after `command` are as in a Spec."""
    if shell and not dialects.is_bourne(shell):
        return os.fsencode(shlex.join([os.fsdecode(shell), "-c", os.fsdecode(command)]))
    programs = plain.programs(command) or []
    if len(programs) == 1 and plain.executable(programs[0].arguments):
        return command
    text = os.fsdecode(command)
    watched = _watched(text, ok_exit) if pipefail and "|" in text else text
    chosen = shlex.quote(os.fsdecode(shell)) + " --norc" * dialects.is_bash(shell)
    choice = f"set -- {chosen}" if shell else "set -- bash --norc; command -v bash >/dev/null || set -- sh"
    start = f'{choice}\n{_HIDE_START_UP} "$@" {_script(_RESTORE_START_UP + watched)}'
    if watched == text:
        return os.fsencode(start)
    failure = min(set(range(1, 256)).difference(ok_exit))
    end = 'set -- "$?"'
    if "$_wy_counts" in watched:
        start, end = (
            f"export _wy_counts; _wy_counts=$(mktemp -d) || exit; {start}",
            f'{end}; rm -r "$_wy_counts"',
        )
    return os.fsencode(
        f'_wy_failed=; trap _wy_failed={failure} USR2; {start}\n{end}; (exit "${{_wy_failed:-$1}}")'
    )


def _watched(text: str, ok_exit: tuple[int, ...]) -> str:
    try:
        script = read(text)
    except Unreadable:
        return text
    cases = []
    for number, (label, is_last, answerer) in enumerate(stages.watch(script, ":").stages):
        cases += [f"{number}:{code}) return 0;;" for code in ok_exit if code and is_last]
        name = f"_wy_stage={shlex.quote(label)};;"
        if answerer is not None:
            cases.insert(0, _ANSWERS % {"answerer": answerer})
            cases.append(_EXCUSES % {"stage": number, "answerer": answerer} + name)
        cases.append(f"{number}:*) {name}")
    return stages.watch(script, _REPORT % " ".join(cases)).text


def _script(text: str) -> str:
    if len(os.fsencode(text)) <= _ARGUMENT_LIMIT:
        return f"-c {shlex.quote(text)}"
    end = f"END_{os.urandom(8).hex()}"
    return f"/dev/fd/9 9<<'{end}'\n{text}\n{end}"
