"""What a command names does not depend on the short cut by which like commands are read only once."""

import os
import random
from pathlib import Path

from workyard.client.command_files import CommandFiles
from workyard.manager.tracking.wildcards import Wildcards
from workyard.protocol import marks

PIECES = """
    cat sh python3 cd export f1 f2.txt d1 d1/f1 ./s1.sh ~/f1 $D/f1 "$D/f1" ${D}1 $1 'f1' "f2.txt" --in=f1
    -n1 7 X1=f1 $X1 > >> 2> 2>&1 >f1 <f1 | && ; ( ) $( ` ' " \\ * d1/*1 f{1,2} f{2..1} -c -m # % %b
    \udcff1 /bin/true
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
