"""Read the programs in `programs/`. Each file there is one subject:

    libraries: numpy          (optional: these are imported before its programs start)

    == name_of_a_program
    the text of main.py
    -- lab.py
    the text of another file

A program may have `app/__main__.py` or `notebook.py`, whose cells start with `# %%`, in place of main.py.
"""

import re
from pathlib import Path
from typing import NamedTuple


class Program(NamedTuple):
    name: str
    files: dict[str, str]
    libraries: tuple[str, ...] = ()

    def __str__(self):
        return "".join(f"-- {name}\n{text}" for name, text in self.files.items())


def _sections(marker, text):
    first, *rest = re.split(rf"^{marker} (\S+)\n", text, flags=re.MULTILINE)
    return first, dict(zip(rest[::2], rest[1::2], strict=True))


def read_subject(path):
    head, programs = _sections("==", path.read_text())
    libraries = tuple(head.partition("libraries:")[2].split())
    for name, text in programs.items():
        main, files = _sections("--", text.rstrip() + "\n")
        yield Program(f"{path.stem}.{name}", {"main.py": main} | files if main else files, libraries)


PROGRAMS = [
    program
    for path in sorted(Path(__file__).with_name("programs").glob("*.txt"))
    for program in read_subject(path)
]
