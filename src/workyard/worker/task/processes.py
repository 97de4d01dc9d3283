"""Start a command's processes, with a shell if it needs one, and see how each of them ends."""

import errno
import functools
import os
import select
import shlex
import signal
import stat
from typing import NamedTuple

from workyard.model.errors import WorkyardError
from workyard.model.task import Spec
from workyard.shell import dialects, plain, stages, tools
from workyard.shell.grammar import read
from workyard.shell.scanner import Unreadable
from workyard.worker.task import interruption
from workyard.worker.task.environment import Variables

_ARGUMENT_LIMIT = 128 * 1024 - 1
_FileAction = tuple[int, int, int] | tuple[int, int, bytes, int, int]


class FailedStage(NamedTuple):
    text: str
    exit_code: int
    is_last: bool


class Shell:
    """What a spec's commands are read by. `variables` are the task's."""

    def __init__(self, spec: Spec, variables: Variables) -> None:
        if spec.stock_shell:
            self.path: bytes | None = b"/bin/sh"
        elif spec.shell:
            self.path = _find(spec.shell, variables.get(b"PATH", b""))
        else:
            self.path = _find(b"bash", b"/bin:/usr/bin:" + variables.get(b"PATH", b"")) or b"/bin/sh"
        self.name = spec.shell or os.path.basename(self.path or b"")
        self.is_stock = spec.stock_shell
        self.is_bash, self.is_bourne = dialects.is_bash(self.name), dialects.is_bourne(self.name)
        self.pipefail = spec.pipefail and self.is_bourne and not self.is_stock
        exported = (name.removeprefix(b"BASH_FUNC_") for name in variables if name.startswith(b"BASH_FUNC_"))
        self.functions = {name.rstrip(b"%()") for name in exported} if self.is_bash else set()
        self._is_standard = functools.lru_cache(64)(
            functools.partial(tools.is_standard, search=variables.get(b"PATH", b""))
        )

    def runs_standard_tool(self, name: bytes) -> bool:
        return self.is_bourne and name not in self.functions and self._is_standard(name)

    def programs(self, line: bytes) -> list[plain.Program] | None:
        """Those that can be started in the shell's place."""
        found = plain.programs(line) if self.is_bourne else None
        if found and (len(found) > 1 or found[0].redirections):
            return None if self.is_stock or any(map(_opens_a_pipe, found)) else found
        return found


def _find(name: bytes, directories: bytes) -> bytes | None:
    if b"/" in name:
        return name
    paths = (os.path.join(directory, name) for directory in directories.split(b":"))
    return next((path for path in paths if os.access(path, os.X_OK)), None)


def _opens_a_pipe(program: plain.Program) -> bool:
    """That could block before the other stages have started."""
    paths = (each.path for each in program.redirections if isinstance(each, plain.FileToOpen))
    return any(os.access(path, os.F_OK) and stat.S_ISFIFO(os.stat(path).st_mode) for path in paths)


class Processes:
    """Those of one command at a time. Each starts a process group, so that `kill 0` spares the slot."""

    def __init__(self, directory: bytes) -> None:
        self._script = directory + b"/script"
        # Watchers reach this through /proc, so that the command inherits no descriptor.
        self.reports, writer = os.pipe()
        self._report = f'command echo "$1 $2" >>/proc/{os.getpid()}/fd/{writer}'
        self._running: dict[int, tuple[int, int | None]] = {}
        """By id: which stage it is, and the pipe to the next, which stays open until its end is seen."""

    def start(self, line: bytes, shell: Shell, environment: Variables) -> None:
        if shell.path is None:
            raise WorkyardError(f"this node has no shell named {os.fsdecode(shell.name)!r}")
        self._shell, self._environment = shell, environment
        self._watched: stages.Watched | None = None
        self._unopened: set[bytes] = set()
        """The stages whose status 1 may be the shell's, for a file that it could not open."""
        self._reported = b""
        self._failed: list[tuple[int, FailedStage]] = []
        self.exit_code, self.cpu_s, self.peak_kb = 0, 0.0, 0
        self.shows_signals = not shell.is_stock
        """A signal to any of them would have shown in how it ended. For stock's shell, nobody asks."""
        self.notes: list[str] = []
        self._line, self.programs = line, shell.programs(line) or []
        if len(self.programs) > 1:
            self._start_pipeline()
        elif self.programs:
            self._running[self._start_program(self.programs[0], [])] = 0, None
        else:
            self._running[self._start_shell(self._with_watchers(line), [])] = 0, None

    def reap(self, elapsed_s: float) -> bool:
        """Whether all have ended."""
        while self._running and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            pid = ended.si_pid
            may_hide = self.shows_signals and not self._is_standard_success(ended)
            if may_hide:
                self.shows_signals = interruption.shows_signals(pid)
            own_failure = bool(ended.si_status) and len(self.programs) > 1 and _failed_by_itself(ended)
            _, status, used = os.wait4(pid, 0)
            if stage := self._running.pop(pid, None):
                self.shows_signals &= not may_hide or interruption.was_brief(elapsed_s, used)
                self.cpu_s += used.ru_utime + used.ru_stime
                self.peak_kb = max(self.peak_kb, used.ru_maxrss)
                self._note_end(*stage, os.waitstatus_to_exitcode(status), own_failure)
        return not self._running

    def terminate(self) -> None:
        for pid in self._running:
            os.killpg(pid, signal.SIGTERM)

    def read_reports(self) -> None:
        self._reported += os.read(self.reports, 1 << 16)

    def failed_stage(self, ok_exit: tuple[int, ...]) -> FailedStage | None:
        """The first that is not excused."""
        failed = [stage for _, stage in sorted(self._failed)]
        if self._watched:
            reports = self._watched.failures(self._reported)
            failed = [FailedStage(stage.text, status, stage.is_last) for stage, status in reports]
        return next((stage for stage in failed if not (stage.is_last and stage.exit_code in ok_exit)), None)

    def _is_standard_success(self, ended: os.waitid_result) -> bool:
        """POSIX lets a standard tool catch a signal only to tidy up and die of it, as `sort` does."""
        if ended.si_status or not (stage := self._running.get(ended.si_pid)):
            return False
        name = self.programs[stage[0]].arguments[0] if self.programs else tools.only_program(self._line)
        return self._shell.runs_standard_tool(name)

    def _note_end(self, place: int, pipe: int | None, exit_code: int, own_failure: bool) -> None:
        reader_left = pipe is not None and exit_code != 0 and not own_failure and _has_no_reader(pipe)
        if exit_code < 0 and not (reader_left and exit_code == -signal.SIGPIPE):
            self.shows_signals = False
        if pipe is None:
            self.exit_code = shell_status(exit_code) if place else exit_code
        else:
            os.close(pipe)
        if exit_code and len(self.programs) > 1 and self._shell.pipefail and not reader_left:
            program = self.programs[place]
            if exit_code != stages.excused_status(program.arguments[0]) or program.text in self._unopened:
                text = stages.label(os.fsdecode(program.text))
                self._failed.append((place, FailedStage(text, shell_status(exit_code), pipe is None)))

    def _with_watchers(self, line: bytes) -> bytes:
        if not self._shell.pipefail or b"|" not in line:
            return line
        try:
            self._watched = stages.watch(read(os.fsdecode(line)), self._report)
        except Unreadable as error:
            self.notes.append(f"only the last stage of its pipelines was checked: {error}")
            return line
        return os.fsencode(self._watched.text)

    def _start_pipeline(self) -> None:
        source = None
        try:
            for place, program in enumerate(self.programs):
                reader, writer = (None, None) if place == len(self.programs) - 1 else os.pipe()
                if writer and not place and self._echo(program, writer):
                    source = reader
                    continue
                ends = [(os.POSIX_SPAWN_DUP2, end, to) for to, end in enumerate((source, writer)) if end]
                try:
                    pid = self._start_program(program, [*ends])
                except BaseException:
                    _close(writer)
                    raise
                finally:
                    _close(source)
                    source = reader
                self._running[pid] = place, writer
        except BaseException:
            _close(source, *(pipe for _, pipe in self._running.values()))
            self._running.clear()
            raise

    def _echo(self, program: plain.Program, pipe: int) -> bool:
        """As a shell would, do without a process for `echo`. Only so much is sure to fit in the pipe."""
        text = None if b"echo" in self._shell.functions else plain.printed(program)
        if text is None or len(text) > select.PIPE_BUF:
            return False
        os.write(pipe, text)
        os.close(pipe)
        return True

    def _start_program(self, program: plain.Program, pipes: list[_FileAction]) -> int:
        arguments = program.arguments
        if arguments[0] not in self._shell.functions and (executable := plain.executable(arguments)):
            actions = pipes + list(map(_file_action, program.redirections))
            try:
                return os.posix_spawnp(
                    executable, arguments, self._environment, file_actions=actions, setpgroup=0
                )
            except OSError as error:
                # The shell runs a script that has no #! line, and words any failure in the usual way.
                if error.errno != errno.ENOEXEC:
                    self._unopened.add(program.text)
        return self._start_shell(program.text, pipes)

    def _start_shell(self, text: bytes, pipes: list[_FileAction]) -> int:
        shell, environment = self._shell, self._environment
        arguments = [shell.name]
        if shell.is_bash:
            arguments.append(b"--norc")
            if b"BASH_ENV" in environment:
                # It is for the scripts that the command runs.
                environment = dict(environment)
                start_up = shlex.quote(os.fsdecode(environment.pop(b"BASH_ENV")))
                text = b"export BASH_ENV=%b; %b" % (os.fsencode(start_up), text)
        if len(text) > _ARGUMENT_LIMIT:
            arguments.append(b"%b%d" % (self._script, len(self._running)))
            with open(arguments[-1], "wb") as script:
                script.write(text)
        else:
            arguments += [b"-c", text]
        assert shell.path
        return os.posix_spawn(shell.path, arguments, environment, file_actions=pipes, setpgroup=0)


def shell_status(exit_code: int) -> int:
    """As a shell reports it, with 128 added to a signal's number."""
    return 128 - exit_code if exit_code < 0 else exit_code


def _file_action(redirection: plain.FileToOpen | plain.Copy) -> _FileAction:
    if isinstance(redirection, plain.Copy):
        return os.POSIX_SPAWN_DUP2, redirection.source, redirection.descriptor
    return os.POSIX_SPAWN_OPEN, redirection.descriptor, redirection.path, redirection.flags, 0o666


def _close(*descriptors: int | None) -> None:
    for descriptor in filter(None, descriptors):
        os.close(descriptor)


def _failed_by_itself(ended: os.waitid_result) -> bool:
    """Whether a stage that is not yet reaped cannot have failed for want of a reader."""
    if ended.si_code == os.CLD_EXITED:
        if ended.si_status in stages.NOT_STARTED:
            return True
    elif ended.si_status == signal.SIGPIPE:
        return False
    return interruption.shows_broken_pipe(ended.si_pid)


def _has_no_reader(pipe: int) -> bool:
    poller = select.poll()
    poller.register(pipe, select.POLLERR)
    return bool(poller.poll(0))
