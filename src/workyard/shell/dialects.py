"""Tell shells and other interpreters apart by name."""

import os

SHELLS = r"(?:ba|da|a|k|mk|z)?sh"
LANGUAGES = r"(?:python|pypy|perl|ruby|node|php|julia|lua|Rscript|R|octave|gnuplot)[\d.]*"
FILTERS = r"[gmn]?awk|sed"
_BOURNE = frozenset({b"sh", b"dash", b"ash", b"ksh", b"mksh", b"bash"})


def is_bash(shell: bytes) -> bool:
    return os.path.basename(shell) == b"bash"


def is_bourne(shell: bytes) -> bool:
    """Whether it reads pipelines, quotes and redirections as `grammar` does."""
    return os.path.basename(shell) in _BOURNE
