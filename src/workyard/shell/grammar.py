"""Read a command line as bash does, by recursive descent. Nothing is expanded or run.

    list      and-or lists, between ; & and newlines
    and-or    pipelines, between && and ||
    pipeline  commands, between | and |&
    command   words and redirections, or a compound command, which holds lists again

The result is flat. `if a | b; then cd x; fi` gives the commands `if`, `a`, `b` and `cd x`, and one pipeline,
which is marked as tested. Each construct marks what was found while it was being read.
"""

import re

from workyard.shell.scanner import Scanner, Unreadable
from workyard.shell.tree import (
    Command,
    Computed,
    Pipeline,
    Redirection,
    RegionKind,
    Script,
    Stage,
    Text,
    Word,
)

_END = r"(?![^ \t\n;&|()<>])"
_BLANKS = re.compile(r"(?:[ \t]|\\\n)+")
_COMMENT = re.compile(r"#.*")
_LINE = re.compile(r".*\n?")
_JOINED_LINE = re.compile(r"(?:\\[\s\S]?|[^\\\n])*\n?")
_TOKEN = re.compile(r";;&?|;&|&&|\|[|&]?|&(?!>)|[;()\n]|(?:[^ \t\n;&|()<>\\]|\\.){1,40}|.?")
_REDIRECTION = re.compile(r"(\d+|\{\w+\}|)(<<<|<<-?|[<>]&|>>|>\||<>|[<>](?!\())|()(&>>?)", re.ASCII)
_PIPELINE_PREFIX = re.compile(rf"(?:!|time(?:[ \t]+-p)?(?:[ \t]+--)?){_END}")
_ASSIGNED = re.compile(r"[A-Za-z_]\w*(?=\+?=|\[)", re.ASCII)
_EQUALS = re.compile(r"\+?=")
_EMPTY_BRACKETS = re.compile(r"\([ \t]*\)")
_TEST_OPERATOR = re.compile(r"[&|()<>]+#?")
_COPROCESS_NAME = re.compile(r"\w+[ \t]+(?=[{(])")
_CASE_ENDS = (";;", ";&", ";;&")
_LIST_ENDS = frozenset({"", ")", "}", "then", "elif", "else", "fi", "do", "done", "esac", *_CASE_ENDS})


def _does_nothing(command: Command) -> bool:
    """Whether it is `true`, or only the braces or brackets around other commands."""
    if command.keyword:
        return command.keyword in ("{", "(")
    return bool(command.words) and command.words[0].text in ("true", ":")


def read(text: str) -> Script:
    """Raises `Unreadable`."""
    reader = _Reader(text)
    reader.whole("")
    return reader.script


class _Reader(Scanner):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._documents: list[Redirection] = []
        """Here-documents whose bodies start after the next newline."""

    def whole(self, closer: str) -> None:
        self._list()
        if closer:
            self._expect(closer)
        elif self.peek():
            raise self._unexpected()

    def substitution(self, closer: str) -> None:
        outer, self._documents = self._documents, []
        since = self._position()
        self.whole(closer)
        self._set_apart(since)
        self._documents = outer + self._documents

    def _position(self) -> tuple[int, int]:
        return len(self.script.commands), len(self.script.pipelines)

    def _pipelines(self, since: tuple[int, int]) -> list[Pipeline]:
        return self.script.pipelines[since[1] :]

    def _end_scope(self, since: tuple[int, int]) -> None:
        for command in self.script.commands[since[0] :]:
            if command.scope_end is None:
                command.scope_end = self.at

    def _set_apart(self, since: tuple[int, int]) -> None:
        self._end_scope(since)
        for pipeline in self._pipelines(since):
            pipeline.top_level = False

    def _mark_tested(self, since: tuple[int, int]) -> None:
        for pipeline in self._pipelines(since):
            pipeline.tested = True

    def _next(self) -> str:
        """Skip blanks and a comment, and look at the operator or unquoted word that follows."""
        self.take(_BLANKS)
        start = self.at
        if self.take(_COMMENT):
            self.note(RegionKind.COMMENT, start)
        found = self.match(_TOKEN)
        assert found
        return found[0]

    def _next_after_newlines(self) -> str:
        while (token := self._next()) == "\n":
            self.at += 1
            due, self._documents = self._documents, []
            for redirection in due:
                self._document(redirection)
        return token

    def _accept(self, *tokens: str) -> str:
        if (token := self._next()) not in tokens:
            return ""
        self.at += len(token)
        return token

    def _expect(self, token: str) -> None:
        self._next_after_newlines()
        if not self._accept(token):
            raise self._unexpected() if self.peek() else Unreadable(f"the command lacks a closing {token}")

    def _unexpected(self) -> Unreadable:
        token = self._next()
        return Unreadable(
            f"the command has an unexpected {token!r}" if token else "the command ends too soon"
        )

    def _list(self) -> None:
        while self._next_after_newlines() not in _LIST_ENDS:
            since = self._position()
            self._and_or()
            if self._accept("&"):
                self._end_scope(since)
                for pipeline in self._pipelines(since):
                    pipeline.background = True
            elif not self._accept(";") and self._next() != "\n":
                return

    def _and_or(self) -> None:
        since = untested = self._position()
        self._pipeline()
        while operator := self._accept("&&", "||"):
            self._next_after_newlines()
            right = self._position()
            if operator == "||":
                self._mark_tested(untested)
                untested = right
            self._pipeline()
            if operator == "||" and all(map(_does_nothing, self.script.commands[right[0] :])):
                for pipeline in self.script.pipelines[since[1] : right[1]]:
                    pipeline.may_fail = True
                since = right

    def _pipeline(self) -> None:
        since, prefixes = self._position(), []
        while prefix := self.take(_PIPELINE_PREFIX):
            prefixes.append(prefix)
            if self._next() in ("", ";", "\n"):
                return
        stages: list[Stage] = []
        while not stages or stages[-1].pipe:
            self._next_after_newlines()
            stage_since, command = self._position(), Command(self.at, piped=bool(stages))
            command.end = self._command(command)
            stages.append(Stage(command, self._accept("|", "|&")))
            if stages[0].pipe:
                self._end_scope(stage_since)
        if len(stages) > 1:
            self.script.pipelines.append(Pipeline(stages))
        if "!" in prefixes:
            self._mark_tested(since)

    def _command(self, command: Command) -> int:
        """Returns where it ends."""
        self.script.commands.append(command)
        token = self._next()
        if token in _LIST_ENDS:
            raise self._unexpected()
        if token not in _COMPOUND:
            return self._simple(command)
        if self.arithmetic(""):
            command.keyword = "(("
        else:
            command.keyword = token
            self.at += len(token)
            self.nested(lambda: _COMPOUND[token](self, command))
        end = self.at
        while self._next() and self._redirection(command):
            end = self.at
        return end

    def _simple(self, command: Command) -> int:
        end = self.at
        while self._next():
            if len(command.words) == 1 and self.match(_EMPTY_BRACKETS):
                command.keyword = "function"
                self.nested(lambda: self._function(command))
                return self.at
            if not self._redirection(command):
                word, assigns = self._word_or_assignment(first=not command.words)
                if word.end == word.start:
                    break
                (command.assignments if assigns and not command.words else command.words).append(word)
            end = self.at
        if end == command.start:
            raise self._unexpected()
        return end

    def _word_or_assignment(self, first: bool) -> tuple[Word, bool]:
        word = Word(self.at)
        if not (name := self.take(_ASSIGNED)):
            return self.word(word), False
        word.parts.append(Text(name, False))
        if first and self.peek() == "[":
            self._subscript(word)
        if equals := self.take(_EQUALS):
            word.parts.append(Text(equals, False))
            if self.peek() == "(":
                self._array()
                word.parts.append(Computed(False))
        return self.word(word), bool(equals)

    def _subscript(self, word: Word) -> None:
        start = self.at
        self.brackets()
        if self.match(_EQUALS):
            self.note_arithmetic(RegionKind.SUBSCRIPT, start)
        word.parts.append(Text(self.text[start : self.at], False))

    def _array(self) -> None:
        start, elements = self.at, Command(self.at, keyword="=(")
        self.script.commands.append(elements)
        self.at += 1
        while self._next_after_newlines() not in (")", ""):
            word = Word(self.at)
            if self.peek() == "[":
                self._subscript(word)
            elements.words.append(self._required_word(word))
        self.close(")")
        elements.end = self.at
        self.note(RegionKind.ARRAY, start)

    def _required_word(self, begun: Word | None = None) -> Word:
        if not begun:
            self._next()
        word = self.word(begun)
        if word.end == word.start:
            raise self._unexpected()
        return word

    def _redirection(self, command: Command) -> bool:
        if not (found := self.match(_REDIRECTION)):
            return False
        self.at = found.end()
        redirection = Redirection(found[1] or "", found[2] or found[4], self._required_word())
        command.redirections.append(redirection)
        if redirection.operator in ("<<", "<<-"):
            self._documents.append(redirection)
        return True

    def _document(self, redirection: Redirection) -> None:
        target = redirection.target
        written = self.text[target.start : target.end]
        literal = all(isinstance(part, Text) for part in target.parts)
        delimiter = target.text if literal else re.sub(r"""['"\\]""", "", written)
        quoted = delimiter != written
        body = redirection.document = Word(self.at, self.at)
        while line := self.take(_LINE if quoted else _JOINED_LINE):
            line = (line if quoted else line.replace("\\\n", "")).removesuffix("\n")
            if (line.lstrip("\t") if redirection.operator == "<<-" else line) == delimiter:
                break
            body.end = self.at
        after = self.at
        if quoted:
            body.parts.append(Text(self.text[body.start : body.end], True))
        else:
            self.at = body.start
            self.within(body.end, lambda: self.expanded_text(body.parts))
        self.at = body.end
        self.note(RegionKind.QUOTED_DOCUMENT if quoted else RegionKind.DOCUMENT, body.start)
        self.at = after

    def _subshell(self, command: Command) -> None:
        since = self._position()
        self.whole(")")
        self._end_scope(since)

    def _group(self, command: Command) -> None:
        self.whole("}")

    def _condition(self, closer: str) -> None:
        since = self._position()
        self.whole(closer)
        self._mark_tested(since)

    def _if(self, command: Command) -> None:
        while True:
            self._condition("then")
            self._list()
            if not self._accept("elif"):
                break
        if self._accept("else"):
            self._list()
        self._expect("fi")

    def _while(self, command: Command) -> None:
        self._condition("do")
        self.whole("done")

    def _for(self, command: Command) -> None:
        self._next()
        if not self.arithmetic(""):
            command.words.append(self._required_word())
            self._next_after_newlines()
            if self._accept("in"):
                while self._next() not in (";", "\n", ""):
                    command.words.append(self._required_word())
        self._accept(";")
        self._next_after_newlines()
        if self._accept("{"):
            self.whole("}")
        else:
            self._expect("do")
            self.whole("done")

    def _case(self, command: Command) -> None:
        command.words.append(self._required_word())
        self._expect("in")
        while self._next_after_newlines() not in ("esac", ""):
            self._accept("(")
            command.words.append(self._required_word())
            while self._accept("|"):
                command.words.append(self._required_word())
            self._expect(")")
            self._list()
            if not self._accept(*_CASE_ENDS):
                break
        self._expect("esac")

    def _test(self, command: Command) -> None:
        while self._next_after_newlines() not in ("]]", ""):
            if self.peek(2) in ("<(", ">(") or not self.take(_TEST_OPERATOR):
                command.words.append(self._required_word())
        self._expect("]]")

    def _function(self, command: Command) -> None:
        if not command.words:
            command.words.append(self._required_word())
        self._next()
        self.take(_EMPTY_BRACKETS)
        self._next_after_newlines()
        self._body_apart()

    def _coprocess(self, command: Command) -> None:
        self._next()
        self.take(_COPROCESS_NAME)
        self._body_apart()

    def _body_apart(self) -> None:
        since, body = self._position(), Command(self.at)
        self.at = body.end = self._command(body)
        self._set_apart(since)


_COMPOUND = {
    "(": _Reader._subshell,
    "{": _Reader._group,
    "if": _Reader._if,
    "while": _Reader._while,
    "until": _Reader._while,
    "for": _Reader._for,
    "select": _Reader._for,
    "case": _Reader._case,
    "[[": _Reader._test,
    "function": _Reader._function,
    "coproc": _Reader._coprocess,
}
