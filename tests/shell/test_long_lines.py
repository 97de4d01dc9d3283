"""A line of thousands of words is read only in part, and must mean what it would if it were read whole."""

import pytest

from workyard.shell import plain


@pytest.mark.parametrize(
    "head",
    [
        *("printf '%s\\n'", "'a' > ", "'a' 2>&1", "'a' |", "'a' | x=1 y=2", "a\\", "a 'b'c", "'a' if"),
        *("'a'\n ", "'a' #", "'a' ;", "a '", "a $x", "a <<", "a >"),
    ],
)
def test_it_has_the_same_programs(head, monkeypatch):
    line = f"{head} {' '.join(f'w{number}' for number in range(12))}".encode()
    whole = plain.programs(line)
    monkeypatch.setattr(plain, "_MOST_WORDS_READ", 9)
    assert plain.programs(line) == whole
