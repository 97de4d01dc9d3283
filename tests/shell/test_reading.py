"""The reader of shell syntax, against bash itself."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workyard.shell import plain, stages
from workyard.shell.grammar import read
from workyard.shell.scanner import Unreadable
from workyard.shell.tree import Computed, Text, Variable


def test_words_redirections_variables_and_scopes():
    text = 'A=1 ~/s.sh "$HOME"/x*.gz 2>>log; (cd sub && ./a ${B:-x} $((C + 1))); cat <<E\n$D\nE\n'
    script = read(text)
    first, _, cd, second, cat = script.commands
    assert [word.text for word in first.assignments + first.words] == ["A=1", "~/s.sh", "$/x*.gz"]
    assert first.words[1].parts[1:] == [Variable("HOME", True), Text("/x*.gz", False)]
    assert [(each.descriptor, each.operator, each.target.text) for each in first.redirections] == [
        ("2", ">>", "log")
    ]
    assert second.words[1].parts == [Computed(False, source="${B:-x}")]
    assert second.start < cd.scope_end < cat.start and cat.scope_end is None
    assert script.variables == ["HOME", "B", "C", "D"]


@pytest.mark.parametrize(
    "text", ["echo " + "$((" * 40 + "a", "$((" * 20 + "a" + ") )" * 20 + "'", "{ " * 10_000]
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(Unreadable):
        read(text)


@given(st.text(" \t'\"\\ab$*=#~é;\n-{},!", max_size=10))
def test_a_program_started_without_a_shell_gets_the_arguments_that_bash_would_give(text):
    command = f"show {text}".encode()
    if found := plain.programs(command):
        script = b'show() { printf "%s\\0" show "$@"; }; ' + command
        given = subprocess.run([b"bash", b"-c", script], capture_output=True).stdout.split(b"\0")[:-1]
        assert [given] == [program.arguments for program in found]


@pytest.mark.parametrize(
    "command",
    [
        b"/bin/true",
        b"grep -e ';$(*' 'a b'.log '' < in",
        b"ls 'a  b'c ''",
        b"ls 'it'\\''s' \"x y\" --a=b",
        b"sort < in > 'o t' 2>&1",
        b"echo a | gzip -9 >> x.gz",
    ],
)
def test_ordinary_commands_need_no_shell(command):
    assert all(plain.executable(program.arguments) for program in plain.programs(command))


@given(st.lists(st.sampled_from([*"a123<>>    \t|&\n'é", " > ", " < ", "x=1", "if"]), max_size=9))
def test_the_short_cut_for_unquoted_lines_agrees_with_the_grammar(pieces):
    line = b"cat " + "".join(pieces).encode()
    if all(found := list(map(plain._unquoted_program, line.split(b"|")))):
        assert found == plain._read_programs(line)


_TOKENS = [
    *("echo a", "cat", "false", "exit 3", "echo $?", "x=1", "echo $x", "echo ${PIPESTATUS[*]}", "set -e"),
    *("echo '|' \\| \"$(echo b | cat)\"", "cat <<E\nc | d\nE\n:", "cat <<< e", "echo f >&2", ": # g | h\n:"),
]
_COMMANDS = st.recursive(
    st.sampled_from(_TOKENS),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                *("{}; {}", "{} && {}", "{} || {}", "( {} ); {}", "! {{ {}; }}; {}", "if {}; then {}; fi"),
                # The reader takes all its input, so that no run differs by a SIGPIPE.
                *("{} | {{ cat; {}; }}", "{} |& (cat; {})", "{} |\n cat && {}", "({})|cat|cat;{}"),
                *("for i in 1 2; do {}; done; {}", "case a in b|a) {};; esac; {}", "f() {{ {}; }}; f; {}"),
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=6,
)


@settings(max_examples=150)
@given(_COMMANDS)
def test_watchers_change_nothing_that_a_command_does(text):
    def outcome(script):
        done = subprocess.run(["bash", "-c", script], capture_output=True, stdin=subprocess.DEVNULL)
        return done.returncode, done.stdout, sorted(done.stderr.splitlines())

    assert outcome(stages.watch(read(text), ":").text) == outcome(text)
