"""What a command names does not depend on the short cut by which like commands are read only once."""

import os
import random
import subprocess
from pathlib import Path

from workyard.client.submission.command_files import CommandFiles
from workyard.manager.files.tracking.wildcards import Wildcards
from workyard.model.data import Use
from workyard.system import marks

PIECES = """
    cat sh python3 cd export f1 f2.txt d1 d1/f1 ./s1.sh ~/f1 $D/f1 "$D/f1" ${D}1 $1 'f1' "f2.txt" --in=f1
    -n1 7 X1=f1 $X1 > >> 2> 2>&1 >f1 <f1 | && ; ( ) $( ` ' " \\ * d1/*1 f{1,2} f{2..1} -c -m # % %b
    \udcff1 /bin/true ${X1%1}2.txt $(pwd)/f1 $(dirname ) $(basename
"""


def test_like_commands_name_what_each_would_alone(monkeypatch):
    os.mkdir("d1")
    for name in ("f1", "f2.txt", "d1/f1", "s1.sh"):
        Path(name).touch()
    monkeypatch.setenv("HOME", os.path.abspath("d1"))
    files, draw, count = CommandFiles(os.getcwdb(), {b"D": b"d1"}), random.Random(1), 0

    for _ in range(3000):
        line = " ".join(draw.choices(PIECES.split(), k=draw.randint(1, 6)))
        named = files.named_in(os.fsencode(line))
        assert set(named) == set(files.form(line).named([])), ascii(line)
        count += bool(named)
    assert count > 1500


def test_wildcards_in_a_large_directory_match_as_they_do_in_a_small_one():
    for number in range(300):
        Path(f"s{number}_R{number % 2}.fq").touch()
    wildcards = Wildcards()
    for last in (b"s1*", b"s1*.fq", b"s1_R?.fq", b"s[12]_*", b"*R1.fq", b"s7_R1.fq*", b"s7*7_R1.fq", b"t*"):
        pattern = os.path.join(os.getcwdb(), last)
        assert sorted(wildcards.matches(pattern)) == sorted(marks.listed(pattern))


COMPUTED = [
    "${F%.gz}",
    "${F%%.*}.txt",
    "./${F#*/}",
    "./${F##*/}",
    "${F/_R1/_R2}",
    "${F//1/2}",
    "${F:?}",
    "${F:-a.txt}",
    '"${UNSET:-$F.bai}"',
    "$(pwd)/$F",
    '$(basename "$F" .fq.gz).bam',
    "`dirname $F`/run.sh",
    "$(dirname $(dirname $F))/$(basename ${F%.gz})",
]


def paths_in(files, line):
    return {getattr(one, "path", one) for one in files.named_in(os.fsencode(line))}


def test_paths_that_are_computed_are_those_that_bash_gives():
    files = CommandFiles(os.getcwdb(), {})
    for word in COMPUTED:
        for value in ("d1/e/s1_R1.fq.gz", "d2/s2_R1.fq.gz"):
            line = f"F={value} ; echo {word}"
            printed = subprocess.run(["bash", "-c", line], capture_output=True).stdout.strip()
            assert os.path.abspath(printed) in paths_in(files, line), line


def test_program_text_and_arrays_name_files():
    files = CommandFiles(os.getcwdb(), {})
    Path("in.txt").touch()
    for line in (
        """python -c 'print(open("in.txt").read())'""",
        """Rscript -e "source('in.txt')" """,
        "python - <<E\nopen('in.txt')  # $(date)\nE",
        "bash <<'E'\ncat in.txt\nE",
        'all=(in.txt); cat "${all[@]}"',
    ):
        assert os.path.abspath(b"in.txt") in paths_in(files, line), line


def test_a_script_is_told_from_the_files_that_a_task_may_write():
    Path("script").touch()
    for line in (b"awk -F, -f script", b"nice sed -n -f script", b"bash -e script"):
        (named,) = CommandFiles(os.getcwdb(), {b"PATH": b"/usr/bin"}).named_in(line)
        assert named.use is Use.PROGRAM, line


def test_a_python_script_names_the_users_modules_that_it_imports():
    sources = {
        "bin/fit": "#!/usr/bin/env python3\nimport os, model.core\ndef main():\n    from util import io, n\n",
        "bin/util/io.py": "'\\d'\n# import plot\nimport broken, model\n",
        "bin/broken.py": "print 'old'",
        "bin/plot.py": "",
        "model/__init__.py": "from . import units",
        "model/core.py": "from .deep.laws import *",
        "model/units.py": "",
        "model/unused.py": "",
        "model/deep/laws.py": "from ..constants import G",
        "model/constants.py": "",
    }
    for name, text in sources.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)

    def named_in(line):
        named = CommandFiles(os.getcwdb(), {}).named_in(line)
        return {os.path.relpath(one.path.decode()) for one in named if not isinstance(one, bytes)}

    assert named_in(b"bin/fit") == sources.keys() - {"bin/plot.py", "model/unused.py"}
    assert "model/constants.py" in named_in(b"/usr/bin/python3 -u -m model.core")
