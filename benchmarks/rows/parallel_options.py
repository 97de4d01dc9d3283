"""Each of GNU parallel's options, given to it and to `workyard run` alike, timed from start to exit."""

import functools
import os
import subprocess
import time
from pathlib import Path

from benchmarks.harness import SUBJECT, WORKYARD, Row, expect, timed
from benchmarks.rows.breadth import MB, parallel, warm_up

_LINE = b"x" * 99 + b"\n"


def _program(trial):
    return [*WORKYARD, "run"] if trial.system == SUBJECT else parallel(trial)


def _size(trial):
    return 600 if trial.quick else 3000


def short_commands(words, trial, values_each=1):
    """Every command prints one line. The last has one value, so that -X cannot share it out."""
    size, saves = _size(trial), "--results" in words
    values = (size - 1) * values_each + 1 + ("--header" in words)
    Path("values").write_text("".join(f"{n},x\n" for n in range(values)))
    warm_up(trial)
    elapsed = _time_lines(trial, words, 0 if saves else size)
    expect(sum(path.read_text().count("\n") for path in Path().glob("out/1/*/stdout")), size * saves)
    return size / elapsed


def _time_lines(trial, words, lines):
    printed = []
    with open("values") as values:
        run = functools.partial(subprocess.check_output, [*_program(trial), *words], stdin=values)
        elapsed = timed(lambda: printed.append(run()))
    expect(printed[0].count(b"\n"), lines)
    return elapsed


def filled_commands(trial):
    """Thousands of file names for each command. Workyard also looks at each file, for a resume."""
    size = 50 * _size(trial)
    Path("values").write_text("".join(f"sample-{n}\n" for n in range(size)))
    warm_up(trial)
    return size / _time_lines(trial, ["-X", "printf '%s\\n' {}.fq"], size)


def retry_failed(trial):
    size = _size(trial)
    lines = (f"{n}\t:\t1.000\t0.001\t0\t0\t1\t0\t/bin/echo {n}\n" for n in range(1, size + 1))
    header = "Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n"
    Path("log").write_text(header + "".join(lines))
    Path("values").touch()
    warm_up(trial)
    return size / _time_lines(trial, ["--retry-failed", "--joblog", "log"], size)


def stream(trial):
    """Pass 10 GB through `wc -l`. Returns MB/s, and the most MB of memory and of disk that were in use."""
    import psutil

    piece, pieces = _LINE * 10_000, 500 if trial.quick else 10_000
    memory = disk = 0
    warm_up(trial)
    began = time.perf_counter()
    command = [*_program(trial), "--pipe", "wc -l"]
    with open("counts", "wb") as counts, psutil.Popen(command, stdin=subprocess.PIPE, stdout=counts) as run:
        for number in range(pieces):
            run.stdin.write(b"%099d\n" % number + piece[100:])
            if number % 250 == 249:
                memory = max(
                    memory, _total(lambda each: each.memory_full_info().pss, [run, *run.children(True)])
                )
                files = [Path(top, name) for top, _, names in os.walk(".") for name in names]
                disk = max(disk, _total(os.path.getsize, files))
    elapsed = time.perf_counter() - began
    expect((run.returncode, sum(map(int, Path("counts").read_text().split()))), (0, 10_000 * pieces))
    return len(piece) * pieces / MB / elapsed, memory / MB, disk / MB


def _total(measure, things):
    """Processes and files may go while they are being counted."""
    import psutil

    total = 0
    for thing in things:
        try:
            total += measure(thing)
        except (OSError, psutil.Error):
            continue
    return total


def _row(name, option, measure, unit="commands/s"):
    systems = dict.fromkeys((SUBJECT, "parallel"), measure)
    return Row(f"parallel.{name}", f"`run {option}`", unit, systems, required_ratio=2.0, timeout_s=900)


def _short(name, option, command="/bin/echo {}", *more, values_each=1):
    words = [*option.split(), command, *more]
    return _row(name, option or command, functools.partial(short_commands, words, values_each=values_each))


def _bound(name, title, place, most_mb):
    systems = {SUBJECT: lambda trial: stream(trial)[place]}
    return Row(f"parallel.{name}", title, "MB", systems, lower_is_better=True, required_value=most_mb)


ROWS = [
    _short("halt", "--halt now,fail=1"),
    _short("tag", "--tag"),
    _short("joblog", "--joblog log"),
    _short("results", "--results out"),
    _short("line_buffer", "--line-buffer"),
    _short("positions", "-N 2", "/bin/echo {2} {1}", values_each=2),
    _short("groups", "-n 3", values_each=3),
    _short("fill", "-X -n 3", "/bin/echo x{}", values_each=3),
    _row("fill_values", "-X", filled_commands, "values/s"),
    _short("colsep", "--colsep ,", "/bin/echo {2} {1}"),
    _short("header", "--header : --colsep ,", "/bin/echo {x}"),
    _short("link", "--link", "/bin/echo {1} {2}", "::::", "values", ":::", "a", "b"),
    _short("pipe_lines", "--pipe -N 10", "wc -l", values_each=10),
    _short("shuf", "--shuf"),
    _short("workdir", "--workdir out"),
    _row("retry_failed", "--retry-failed", retry_failed),
    _short("jobs_0", "-j0"),
    _short("jobs_200", "-j200%"),
    _short("slot", "", "/bin/echo {%} {}"),
    _row("pipe", "--pipe`, 10 GB to `wc -l", lambda trial: stream(trial)[0], "MB/s"),
    _bound("pipe_memory", "`run --pipe` of 10 GB, the memory of all its processes", 1, 200),
    _bound("pipe_disk", "`run --pipe` of 10 GB, its disk", 2, 200),
]
