"""Read a shell command far enough to know how each placeholder in it is quoted.

Plain quoting is easy to follow, so there a value is quoted in place. Past the first $(...), `...`, ${...}
or here-document, shells differ in small ways. From there on a placeholder becomes a reference to a
variable, whose content no shell parses. A mistake made here can then not turn a value into code.
"""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

from workyard.model.errors import BadInput
from workyard.runner.fields import MARK

_DEPTH_LIMIT = 50
_IS_MARK = re.compile(MARK).fullmatch
_KEYWORDS = frozenset({"if", "then", "else", "elif", "while", "until", "do", "!", "{", "time"})
_REDIRECTION = re.compile(r"&>>?|<<<|<<-?|[<>]&|>>|>\||<>|[<>]")
_TEXT_OPERATOR = re.compile(r"\w+(?::?[-=?+]|[#%/])")
_VARIABLE_END = re.compile(r"\$\w*\Z")


class Quoting(Enum):
    BARE = auto()
    TOUCHY = auto()
    """Bare, but where even a plain word could be read as syntax: `{}>log`, `$x{}`, a command's name."""
    SINGLE = auto()
    DOUBLE = auto()
    DOCUMENT = auto()
    ARITHMETIC = auto()
    FRAGILE = auto()
    """Shells disagree about quotes here, so only a value that needs none will do."""


@dataclass
class Slot:
    mark: str
    quoting: Quoting
    by_variable: bool


@dataclass
class Word:
    start: int
    end: int = 0
    """With `start`, its extent among the script's pieces."""
    text: str = ""
    """With the quotes taken off."""
    quoted: bool = False
    expands: bool = False


@dataclass
class Command:
    words: list[Word] = field(default_factory=list)
    stdin: list[Word] = field(default_factory=list)
    """Its here-documents and here-strings."""
    read: list[Word] = field(default_factory=list)
    """The files after `<`."""
    piped: bool = False


class Script:
    """`pieces` is the text with a Slot for each mark, and `commands` lists the simple commands in it."""

    def __init__(self, text: str) -> None:
        self.pieces: list[str | Slot] = []
        self.commands: list[Command] = []
        self.has_arithmetic = False
        self._text, self._at = text, 0
        self._intricate = False
        self._depth = 0
        self._documents: list[tuple[Command, str, bool, bool]] = []
        self._list("")

    def _peek(self, length: int = 1) -> str:
        return self._text[self._at : self._at + length]

    def _copy(self, length: int = 1) -> str:
        taken = self._peek(length)
        self._at += length
        self.pieces.append(taken)
        return taken

    def _slot(self, quoting: Quoting) -> str:
        mark = self._peek()
        self._at += 1
        self.pieces.append(Slot(mark, quoting, self._intricate))
        return mark

    def _close(self, closer: str) -> None:
        if self._peek(len(closer)) != closer:
            raise BadInput(f"the command lacks a closing {closer}")
        self._copy(len(closer))

    def _begin(self, piped: bool = False) -> Command:
        self.commands.append(Command(piped=piped))
        return self.commands[-1]

    def _list(self, closer: str) -> None:
        command = self._begin()
        brackets = cases = 0
        while (char := self._peek()) and (char != closer or (char == ")" and (brackets or cases))):
            if char in " \t":
                self._copy()
            elif char == "#":
                self._comment(closer)
            elif self._peek(2) == "((" and [word.text for word in command.words] in ([], ["for"]):
                self._arithmetic("((", "))")
            elif char in "\n;&|()" and self._peek(2) != "&>":
                brackets = max(0, brackets + (char == "(") - (char == ")"))
                operator = self._copy(2 if self._peek(2) == "||" else 1)
                if char == "\n":
                    self._read_documents()
                if command.words or not command.piped:
                    command = self._begin(piped=operator == "|")
            elif found := _REDIRECTION.match(self._text, self._at):
                self._redirection(command, self._copy(len(found[0])), closer)
            else:
                word = self._word(closer, names_program=all("=" in word.text for word in command.words))
                if not command.words and not word.quoted:
                    cases = max(0, cases + (word.text == "case") - (word.text == "esac"))
                if command.words or word.quoted or word.text not in _KEYWORDS:
                    command.words.append(word)
        self._close(closer)

    def _comment(self, closer: str) -> None:
        while (char := self._peek()) not in ("", "\n") and not (char == closer == "`"):
            self.pieces.append("" if _IS_MARK(char) else char)
            self._at += 1

    def _redirection(self, command: Command, operator: str, closer: str) -> None:
        while self._peek() in (" ", "\t"):
            self._copy()
        word = self._word(closer)
        if operator == "<":
            command.read.append(word)
        elif operator == "<<<":
            command.stdin.append(word)
        elif operator.startswith("<<"):
            self._intricate = True
            if re.search(MARK, word.text):
                raise BadInput("a placeholder cannot end a here-document")
            rewrite = word.quoted and bool(re.search(MARK, self._body(word.text, operator == "<<-", 1)))
            if rewrite:
                # A quoted document expands no variable, so it becomes an unquoted one with escapes.
                if not re.fullmatch(r"[\w.-]+", word.text):
                    raise BadInput(f"{word.text!r} cannot end a here-document that holds a placeholder")
                self.pieces[word.start :] = [word.text]
            self._documents.append((command, word.text, operator == "<<-", word.quoted))
        elif operator.endswith("&"):
            # bash expands the word after >& twice.
            self._restrict(word.start, Quoting.FRAGILE)

    def _body(self, delimiter: str, strips_tabs: bool, skip_lines: int = 0) -> str:
        """The here-document that starts here, or `skip_lines` below, after any that are already due."""
        lines = re.findall(r".*\n|.+", self._text[self._at :])[skip_lines:]
        ends = [(text, strips) for _, text, strips, _ in self._documents] if skip_lines else []
        body: list[str] = []
        for text, strips in [*ends, (delimiter, strips_tabs)]:
            bare = [line.removesuffix("\n").lstrip("\t" if strips else "") for line in lines]
            length = bare.index(text) if text in bare else len(lines)
            body, lines = lines[:length], lines[length + 1 :]
        return "".join(body)

    def _read_documents(self) -> None:
        due, self._documents = self._documents, []
        for command, delimiter, strips_tabs, quoted in due:
            body = self._body(delimiter, strips_tabs)
            word, end = Word(len(self.pieces)), self._at + len(body)
            escapes = quoted and re.search(MARK, body)
            while self._at < end:
                if escapes and self._peek() in "\\$`":
                    self.pieces.append("\\")
                if quoted and not _IS_MARK(self._peek()):
                    self._copy()
                else:
                    self._expanding(word, Quoting.DOCUMENT)
            word.end = len(self.pieces)
            command.stdin.append(word)
            self._copy(len(self._text[self._at :].partition("\n")[0]) + 1)

    def _word(self, closer: str, names_program: bool = False) -> Word:
        word = Word(len(self.pieces))
        while (char := self._peek()) and char not in " \t\n;&|()<>" and char != closer:
            if _IS_MARK(char):
                rest = re.match(f"(?:{MARK}|\\d)*[<>]", self._text[self._at :])
                touchy = names_program or word.expands or rest
                word.text += self._slot(Quoting.TOUCHY if touchy else Quoting.BARE)
            elif char in "'\"":
                self._quotes(word)
            else:
                word.expands |= char in "*?[{~"
                self._expanding(word, Quoting.BARE)
        word.end = len(self.pieces)
        return word

    def _quotes(self, word: Word) -> None:
        word.quoted = True
        quote = self._copy()
        while (char := self._peek()) not in ("", quote):
            if quote == '"':
                self._expanding(word, Quoting.DOUBLE)
            else:
                word.text += self._slot(Quoting.SINGLE) if _IS_MARK(char) else self._copy()
        self._close(quote)

    def _expanding(self, word: Word, quoting: Quoting) -> None:
        """One step in text where backslash, $ and ` have their meanings."""
        char = self._peek()
        if _IS_MARK(char):
            self._intricate |= bool(_VARIABLE_END.search(self._text, 0, self._at))
            word.text += self._slot(quoting)
        elif char == "\\":
            self._escape(word, quoting)
        elif char in "$`":
            word.expands = True
            self._expansion(quoting)
        else:
            word.text += self._copy()

    def _escape(self, word: Word, quoting: Quoting) -> None:
        word.quoted = True
        if not _IS_MARK(self._peek(2)[1:]):
            pair = self._copy(2)
            removed = quoting is Quoting.BARE or pair[1:] in '\\$`"'
            word.text += "" if pair == "\\\n" else pair[1:] if removed else pair
        elif quoting is Quoting.BARE:
            raise BadInput(
                "a backslash stands before a placeholder", hint="write {{}} for the braces themselves"
            )
        else:
            self.pieces.append("\\")
            word.text += self._copy()

    def _expansion(self, quoting: Quoting) -> None:
        self._depth += 1
        if self._depth > _DEPTH_LIMIT:
            raise BadInput(f"the command nests more than {_DEPTH_LIMIT} expansions")
        opener = "`" if self._peek() == "`" else self._peek(2)
        if _IS_MARK(opener[1:]):
            raise BadInput(
                "a $ before a placeholder would make its value a variable", hint=r"write \$ for a $"
            )
        self._intricate |= opener in ("`", "$(", "${", "$[", "$'")
        if self._peek(3) == "$((":
            self._arithmetic("$((", "))")
        elif opener == "$[":
            self._arithmetic("$[", "]")
        elif opener in ("`", "$("):
            self._copy(len(opener))
            self._list("`" if opener == "`" else ")")
        elif opener == "${":
            self._parameter(quoting)
        elif opener == "$'" and quoting is Quoting.BARE:
            found = re.match(r"\$'(?:\\.|[^\\'])*'?", self._text[self._at :], re.DOTALL)
            if not found or re.search(MARK, self._copy(len(found[0]))):
                raise BadInput("a placeholder cannot stand in $'...'", hint="close the quotes before it")
        else:
            self._copy(2 if opener == "$$" else 1)
        self._depth -= 1

    def _arithmetic(self, opener: str, closer: str) -> None:
        self.has_arithmetic = self._intricate = True
        self._copy(len(opener))
        first, depth = len(self.pieces), 0
        while (char := self._peek()) and (depth or char != closer[0]):
            depth += (char in "([") - (char in ")]")
            self._expanding(Word(0), Quoting.ARITHMETIC)
        self._close(closer)
        # What a command in here prints is evaluated too, and it may print its argument.
        self._restrict(first, Quoting.FRAGILE)

    def _restrict(self, first: int, quoting: Quoting) -> None:
        for piece in self.pieces[first:]:
            if isinstance(piece, Slot) and piece.quoting is not Quoting.ARITHMETIC:
                piece.quoting = quoting

    def _parameter(self, quoting: Quoting) -> None:
        self._copy(2)
        first, takes_text = len(self.pieces), _TEXT_OPERATOR.match(self._text, self._at)
        while (char := self._peek()) not in ("", "}"):
            if char == '"' or (char == "'" and quoting is Quoting.BARE):
                self._quotes(Word(0))
            elif _IS_MARK(char):
                self._slot(Quoting.BARE)
            else:
                self._expanding(Word(0), quoting)
        self._close("}")
        if not takes_text:
            self._restrict(first, Quoting.ARITHMETIC)
        elif quoting is Quoting.DOCUMENT:
            self._restrict(first, Quoting.FRAGILE)
