"""Find the files, programs and variables that a command names, so that a resume notices a change to one.

Reading a command takes ten times as long as submitting it. So a form is read once, in which one character
stands for each part that varies, and only those parts are looked up for each command. `workyard run` has such
a form in its template. For any other command, the words that hold a digit are taken to be the ones that vary.
"""

import functools
import glob
import hmac
import itertools
import operator
import os
import re
import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from workyard.auth import keys
from workyard.client.submission.named_files import counts
from workyard.client.submission.script_modules import modules_of
from workyard.client.submission.script_text import mentioned_by
from workyard.model.data import Named, Use
from workyard.model.task import Extra
from workyard.shell.grammar import read
from workyard.shell.mentions import INTERPRETERS, MARK, Mention, Mentions
from workyard.shell.scanner import Unreadable
from workyard.shell.tree import Script
from workyard.system import marks
from workyard.system.environment import is_workers_own

_FIRST_MARK = 0xD800
_LONGEST_FORM = 2000
"""There are 1,024 marks, and each stands for at least two bytes."""
_PLAIN = r"[\w@%+:,./-]"
_VARYING = re.compile(
    rf"""(?<=[ =<>'"(/]) (?<!-m[ ]) (?<!-m[ ]['"]) (?!-) (?={_PLAIN}*\d)
    (?!{_PLAIN}*\b(?:{INTERPRETERS})(?!{_PLAIN})) ({_PLAIN}+) (?![^ ;|&)'"])""".encode(),
    re.VERBOSE,
)
_looks_like_path = re.compile(rb"(?!.*://)(?=.*(?:/|\.[A-Za-z]))[^\0\n;${]{1,4000}").fullmatch
_SYSTEM = (b"/bin/", b"/sbin/", b"/usr/bin/", b"/usr/sbin/")
_RUN = (Use.PROGRAM, Use.COMMAND)
_FORMS_KEPT = 256
_SET_FROM = 256
_FRESH_S = 0.5


class _Programs:
    """The user's programs on one PATH. Listing it once spares a look in each directory for each word."""

    def __init__(self, search: bytes) -> None:
        self._directories = search.split(b":")
        self._times: list[int] = []
        self._places: dict[bytes, bytes] = {}
        self._found: dict[bytes, bytes] = {}
        self._has_relative = not all(map(os.path.isabs, self._directories))
        self._fresh_until = 0.0

    def find(self, name: bytes, directory: bytes) -> bytes:
        """Empty for the system's own, which differ from host to host."""
        if time.monotonic() > self._fresh_until:
            self._refresh()
        if self._has_relative:
            for entry in self._directories:
                if entry == self._places.get(name):
                    break
                if not os.path.isabs(entry) and _is_program(path := os.path.join(directory, entry, name)):
                    return os.path.normpath(path)
        if name not in self._places:
            return b""
        if name not in self._found:
            paths = (os.path.join(entry, name) for entry in self._directories if os.path.isabs(entry))
            path = next(filter(_is_program, paths), b"")
            self._found[name] = (
                b"" if not path or os.path.realpath(path).startswith(_SYSTEM) else os.path.normpath(path)
            )
        return self._found[name]

    def _refresh(self) -> None:
        present = [entry for entry in self._directories if os.path.isabs(entry) and os.path.isdir(entry)]
        if (times := [os.stat(entry).st_mtime_ns for entry in present]) != self._times:
            listable = [entry for entry in reversed(present) if os.access(entry, os.R_OK)]
            self._places = {name: entry for entry in listable for name in os.listdir(entry)}
            self._times, self._found = times, {}
        self._fresh_until = time.monotonic() + _FRESH_S


_programs_on = functools.lru_cache(64)(_Programs)


def _is_program(path: bytes) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


class Form:
    """What commands of one form name.

    With `once`, a word that is the same in all of them is looked up for the first alone. Without, one that
    named nothing is looked up again, since a program may make files between its commands.
    """

    def __init__(
        self, text: str, variable: Callable[[str], str | None], here: bytes, once: bool, has_key: bool
    ) -> None:
        found, self._here, self._once = Mentions(_read(text), variable), here, once
        self._variable, self._has_key = variable, has_key
        self._variables = self._stamped(found.variables)
        self._in_scripts: dict[frozenset[str], list[Named]] = {}
        self._read_with = functools.partial(Mentions, _read(text), variable) if found.needs_values else None
        self._words = _words_of(found)
        in_words = (mark for word in self._words for mark in word.marks)
        self.marks = sorted(set(MARK.findall(text) if found.needs_values else in_words))
        """The characters that stand for values, in the order in which `named` takes those."""
        self._place_marks()

    def _stamped(self, variables: Iterable[str]) -> list[Named]:
        return [
            Named(name.encode(), Use.VARIABLE, _digest(name, self._variable(name)))
            for name in sorted(variables if self._has_key else ())
            if name not in ("PWD", "OLDPWD", "SHLVL", "_") and not is_workers_own(name.encode())
        ]

    def _place_marks(self) -> None:
        for word in self._words:
            word.places = [self.marks.index(mark) for mark in word.marks]

    def named(self, values: Sequence[bytes], ignored: Container[bytes] = ()) -> list[bytes | Named]:
        """`ignored` holds words that are accounted for in another way. A script among them is still read."""
        named: dict[bytes, Use] = {}
        if self._read_with:
            self._words = _words_of(
                self._read_with(dict(zip(self.marks, map(os.fsdecode, values), strict=True)))
            )
            self._place_marks()
        for word in self._words:
            directory, text, search = word.filled(values)
            # Even if it names a file too, which may come or go: `nice report` runs a program all the same.
            if search and (program := self._program(word, directory, text, search)):
                named.setdefault(program, Use.PROGRAM)
            # Another command of this form may not have the word accounted for.
            is_ignored = not directory and text.removeprefix(b"./") in ignored and word.use not in _RUN
            if is_ignored and (word.marks or not self._once):
                continue
            if found := word.found or self._resolve(word, directory, text):
                path, use = found
                word.found = None if word.marks else found
                # A command that makes its own script has not found it edited.
                if named.setdefault(path, use) in (Use.READ, Use.PROGRAM) and use is not Use.READ:
                    named[path] = use
        variables = self._variables
        if Use.PROGRAM in named.values():
            named, variables = self._with_scripts_own(named)
        if self._once:
            self._words, self._once = [it for it in self._words if it.marks or it.found or it.program], False
        if not named:
            return list(variables)
        return [*variables, *(Named(path, use) if use else path for path, use in named.items())]

    def _with_scripts_own(self, named: dict[bytes, Use]) -> tuple[dict[bytes, Use], list[Named]]:
        """Add the scripts' modules, and the files and variables that they mention."""
        variables: frozenset[str] = frozenset()
        for script in [path for path, use in named.items() if use is Use.PROGRAM]:
            named = dict.fromkeys(modules_of(script, self._here), Use.PROGRAM) | named
            mentioned = mentioned_by(script, self._here)
            named |= {path: Use.MENTION for path in mentioned.files if path not in named}
            variables |= mentioned.variables
        if variables not in self._in_scripts:
            present = self._stamped(name for name in variables if self._variable(name) is not None)
            # Most are the scripts' own. One entry with no name stands for all that are not set.
            rest = [Named(b"", Use.VARIABLE)] if variables and self._has_key else []
            self._in_scripts[variables] = list(dict.fromkeys([*self._variables, *present, *rest]))
        return named, self._in_scripts[variables]

    def named_by_many(self, rows: Sequence[Sequence[bytes]]) -> list[bytes | Named]:
        """For a command that repeats its words for each of these sets of values.

        Thousands of arguments are watched as one set, which spares looking any of them up here.
        """
        varying = [word for word in self._words if word.marks]
        sets: list[bytes | Named] = []
        if len(rows) >= _SET_FROM and not self._read_with and all(word.is_argument for word in varying):
            alone = {0}
            for word in varying:
                texts, start = word.texts(rows), os.path.join(self._here, word.filled(rows[0])[0], b"")
                odd = {at for at, text in enumerate(texts) if not text or text.strip(b"/.") != text}
                odd = {at for at in odd if self._may_be_no_data(start, texts[at])}
                kept = [text for at, text in enumerate(texts) if at not in odd] if odd else texts
                sets += [Named(b"\0".join([start, *kept]), Use.FILES)] if kept else []
                alone |= odd
            rows = [rows[at] for at in sorted(alone)]
        return [*dict.fromkeys(itertools.chain.from_iterable(map(self.named, rows))), *sets]

    def _may_be_no_data(self, start: bytes, text: bytes) -> bool:
        """Whether it could be the like of `..`, `/tmp` or `/dev/stdin`, which do not count."""
        path = os.path.normpath(text if text[:1] == b"/" else start + text)
        return path.count(b"/") < 3 or self._here.startswith(path) or not marks.is_stored(path)

    def _program(self, word: "_Word", directory: bytes, text: bytes, search: bytes) -> bytes:
        if word.program or word.use is Use.PATTERN or b"/" in text or b"\0" in text or not text:
            return word.program
        start = os.path.join(self._here, directory) if directory else self._here
        program = _programs_on(search).find(text, start)
        word.program = b"" if word.marks else program
        return program

    def _resolve(self, word: "_Word", directory: bytes, text: bytes) -> tuple[bytes, Use] | None:
        use = word.use
        start = os.path.join(self._here, directory) if directory else self._here
        if use is Use.PATTERN:
            path = os.path.normpath(os.path.join(glob.escape(start), text))
            is_path = marks.is_stored(path) and b"://" not in text and b"\0" not in text
            return (
                (path, use) if is_path and word.shows_no_secret(start, re.split(rb"[*?[]", text)[0]) else None
            )
        if b"\0" in text or not text:
            return None
        path = text if text[:1] == b"/" else start + b"/" + text
        if use is not Use.COMMAND or b"/" in text:
            use = Use.PROGRAM if use is Use.COMMAND else use
            if os.access(path, os.F_OK):
                path = _normal(path)
                is_own = use is not Use.PROGRAM or not os.path.realpath(path).startswith(_SYSTEM)
                return (path, use) if is_own and counts(path, self._here) else None
            # It may be the task's output, or that of one before it.
            if use in (Use.WRITE, Use.APPEND) or (
                _looks_like_path(text) and word.shows_no_secret(start, text)
            ):
                return (_normal(path), use) if marks.is_stored(path) else None
        return None


class _Word:
    def __init__(self, mention: Mention) -> None:
        self.use = mention.use
        self._secrets = [os.fsencode(secret).rstrip(b"/") for secret in mention.secrets]
        self.found: tuple[bytes, Use] | None = None
        """What it is known to name in every command of its form."""
        self.program = b""
        """Likewise, the program on the PATH."""
        self.places: list[int] = []
        self.marks: list[str] = []
        self._forms: list[tuple[bytes, slice]] = []
        for text in (mention.directory, mention.text, mention.search or ""):
            pieces, first = MARK.split(text), len(self.marks)
            self.marks += pieces[1::2]
            form = b"%b".join(os.fsencode(piece).replace(b"%", b"%%") for piece in pieces[::2])
            self._forms.append((form, slice(first, len(self.marks))))
        self._fixed = None if self.marks else [form % () for form, _ in self._forms]
        self._is_bare = not mention.directory and self.marks == [mention.text] and self.use is not Use.PATTERN

    @property
    def is_argument(self) -> bool:
        """Whether it is a plain one, whose directory is the same in every command."""
        return self.use is Use.ARGUMENT and not self._secrets and not self._forms[0][1].stop

    def texts(self, rows: Sequence[Sequence[bytes]]) -> list[bytes]:
        form, part = self._forms[1]
        if not (places := self.places[part]):
            return [form % ()] * len(rows)
        return list(map(form.__mod__, map(operator.itemgetter(*places), rows)))

    def shows_no_secret(self, start: bytes, text: bytes) -> bool:
        """Whether the variables in a path that does not exist only spell a directory that does."""
        if not self._secrets:
            return True
        parent = os.path.dirname(text)
        return all(one in parent for one in self._secrets) and os.path.isdir(os.path.join(start, parent))

    def filled(self, values: Sequence[bytes]) -> Sequence[bytes]:
        """Its directory, its text and its PATH."""
        if self._fixed:
            return self._fixed
        if self._is_bare:
            return b"", values[self.places[0]], self._forms[2][0]
        own = [values[place] for place in self.places]
        if self.use is Use.PATTERN:
            part = self._forms[1][1]
            own[part] = map(glob.escape, own[part])
        return [form % tuple(own[part]) for form, part in self._forms]


class CommandFiles:
    """For commands that run in `here`, with these changes to the present environment."""

    def __init__(
        self, here: bytes, env: Mapping[bytes, bytes | None], *, once: bool = False, has_key: bool = True
    ) -> None:
        """Variables are noted only with the user's key, which a task may lack."""
        self._here, self._env, self._once, self._has_key = here, env, once, has_key
        self._forms: dict[tuple[bytes, ...], tuple[Form, list[int]]] = {}

    def form(self, text: str) -> Form:
        return Form(text, self._variable, self._here, self._once, self._has_key)

    def named_in(self, line: bytes, ignored: Container[bytes] = ()) -> list[bytes | Named]:
        may_vary = len(line) <= _LONGEST_FORM and b"<<" not in line and b"((" not in line
        pieces = _VARYING.split(line) if may_vary else [line]
        key = tuple(pieces[::2])
        if key not in self._forms:
            if len(self._forms) > _FORMS_KEPT:
                self._forms.clear()
            marked = [os.fsdecode(piece) + chr(_FIRST_MARK + place) for place, piece in enumerate(key)]
            form = self.form("".join(marked)[:-1])
            self._forms[key] = form, [2 * (ord(mark) - _FIRST_MARK) + 1 for mark in form.marks]
        form, places = self._forms[key]
        return form.named([pieces[place] for place in places], ignored)

    def watch(self, line: bytes, extra: Extra) -> None:
        """Fill in `extra.watched`."""
        extra.watched = self.named_in(line)
        leave_out_declared(extra)

    def _variable(self, name: str) -> str | None:
        value = self._env.get(key := name.encode(), os.environb.get(key))
        return None if value is None else os.fsdecode(value)


def leave_out_declared(extra: Extra) -> None:
    """Inputs and outputs are checked by their content."""
    if extra.watched and (extra.inputs or extra.outputs):
        declared = {_normal(file.path) for file in (*(extra.inputs or ()), *(extra.outputs or ()))}
        extra.watched = [
            one for one in extra.watched if (one if isinstance(one, bytes) else one.path) not in declared
        ]


def _normal(path: bytes) -> bytes:
    """`normpath` takes a microsecond, and few paths need it."""
    return os.path.normpath(path) if b"/." in path or b"//" in path or path[-1:] == b"/" else path


@functools.lru_cache(16)
def _read(text: str) -> Script:
    try:
        return read(text)
    except Unreadable:
        # Another shell may make sense of it.
        return read(" ".join(f"'{word}'" for word in re.findall(r"""[^\s;|&<>()='"]+""", text)))


def _words_of(found: Mentions) -> list[_Word]:
    return [_Word(mention) for mention in dict.fromkeys(found.paths) if not _is_systems(mention)]


def _is_systems(mention: Mention) -> bool:
    return mention.use is Use.PROGRAM and mention.text.startswith(tuple(map(os.fsdecode, _SYSTEM)))


def _digest(name: str, value: str | None) -> bytes:
    """Without the user's key, even a short password cannot be guessed from it."""
    text = os.fsencode(name if value is None else f"{name}={value}")
    return hmac.digest(keys.secret(), b"variable\0" + text, "sha256")[:16]
