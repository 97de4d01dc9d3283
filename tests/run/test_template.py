"""Each template runs in real shells, with values that would leave a trace if they ran as code."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workyard.model.errors import BadInput
from workyard.run.fields import Fields
from workyard.run.template import Template

SHELLS = [path for name in ("dash", "bash") if (path := shutil.which(name))]
AWKWARD = [
    b"plain",
    b"two  words *",
    b"",
    b'it\'s "so"; touch ran #',
    b"$(touch ran) `touch ran` $HOME ${x} \\ \\\\ \\$ %s {} {1}",
    b"a\nEOF\ntouch ran\n'\ntouch ran\n)x",
    b"a[$(touch ran)]",
    b"\xff\xc3 \xc3\xa9",
    b"EOF",
    b"2",
]
FOR_BASH = [b"{a,b}", b"x,y", b"<(touch ran)", b"$'x'", b"~", b"&", b"[0]=x", b"!!", b"@(a)", b"a.+"]


def render(words, *row, columns=None, number=1):
    words = [words] if isinstance(words, str) else words
    return Template(words, Fields(columns or [""] * len(row))).render(row, number)


def printed(shell, commands):
    script = b"\nprintf '\\0'\n".join(commands)
    done = subprocess.run([b"sh", b"-c", script], executable=shell, capture_output=True)
    assert not done.stderr
    assert not Path("ran").exists()
    return done.stdout.split(b"\0")


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("printf '<%s>' {}", "<@>"),
        ("printf '<%s>'", "<@>"),
        ("printf '<%s>' a{}b{}", "<a@b@>"),
        ("printf '<%s>' 'a {} b'", "<a @ b>"),
        ('printf "<%s>" "a \'{}\' b"', "<a '@' b>"),
        ('x=1; printf "<%s>" "$x{}" $x{}', "<1@><1@>"),
        ('printf "<%s>" "\\{}" "\\${}"', "<\\@><$@>"),
        ("printf '<%s>' {}>&1", "<@>"),
        ("printf '<%s>' \"$(printf %s. {})\"", "<@.>"),
        ("printf '<%s>' \"$(printf %s. \"$(printf %s. '{}')\")\"", "<@..>"),
        ("printf '<%s>' \"`printf %s. {}`\"", "<@.>"),
        ("printf '<%s>' \"$(case a in a) printf %s. {};; esac)\"", "<@.>"),
        ("printf '<%s>' \"${unset:-{}.}\" ${unset:-{}.}", "<@.><@.>"),
        ("printf '<%s>' $((1 + (2 << 1))) {}", "<5><@>"),
        ("printf '<%s>' {} # it's {}", "<@>"),
        ("x={}; printf '<%s>' \"$x\"", "<@>"),
        ("cat <<EOF\n{}\n'{}' \"{}\"\nEOF", "@\n'@' \"@\"\n"),
        ("cat <<'EOF'\n$HOME \\ `x` {}\\\nEOF\nprintf %s {}", "$HOME \\ `x` @\\\n@"),
        ("cat <<'EOF'\n${} \\{}\nEOF", "$@ \\@\n"),
        ("cat <<-A; cat <<\\B\n\t{}\n\tA\n$x{}\nB", "@\n$x@\n"),
        ("cat <<EOF\n$(printf %s. {})\nEOF", "@.\n"),
        ('sh -c \'printf "<%s>" {} "{}"\'', "<@><@>"),
        ("bash --rcfile x -O extglob +x -c 'printf %s. {}'", "@."),
        ("nice bash -ec \"sh -c 'printf %s. {}'\"", "@."),
        ("printf '<%s>' \"$(sh -c 'printf %s. {}')\"", "<@.>"),
        ('sh -c \'printf "<%s>" "$1"\' sh {}', "<@>"),
        (["printf", "<%s> $x", "a {}", "|", "cat"], "<a @> $x"),
        (["sh", "-c", "printf '<%s>' {}"], "<@>"),
    ],
)
def test_a_value_stays_text_wherever_it_stands(shell, template, expected):
    outputs = printed(shell, [render(template, value) for value in AWKWARD])
    assert outputs == [expected.encode().replace(b"@", value) for value in AWKWARD]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("printf '<%s>' \"$(cat <(printf %s. {}))\"", "<@.>"),
        ("cat <(printf %s. {} '{}') <(printf %s. \"{}\")", "@.@.@."),
        ("printf '<%s>' {} > >(cat); wait $!", "<@>"),
        ('cat <<< {}; cat <<< "a {}"', "@\na @\n"),
        ('a=(x {} "{}"); a+=({}); printf "<%s>" "${a[@]}"', "<x><@><@><@>"),
        ("printf '<%s>' {a,{}}.", "<a.><@.>"),
        ("printf '<%s>' $'\\t'{}$'\\''", "<\t@'>"),
        ("printf '<%s>' $\"{}\"", "<@>"),
        ("[[ {} == {} && a{} != a{}? && {}. =~ ^{}\\.$ ]] && printf '<%s>' {}", "<@>"),
        ("case {} in {}) printf '<%s>' {};; esac", "<@>"),
        ("x=a-b; printf '<%s>' \"${x/-/{}}\"", "<a@b>"),
        ("for ((; 0;)); do :; done; for x in {}; do printf '<%s>' \"$x\"; done", "<@>"),
        ("f() { local x={}; printf '<%s>' \"$x\"; }; f &> /dev/stdout", "<@>"),
    ],
)
def test_a_value_stays_text_in_what_only_bash_reads(template, expected):
    outputs = printed("bash", [render(template, value) for value in [*AWKWARD, *FOR_BASH]])
    assert outputs == [expected.encode().replace(b"@", value) for value in [*AWKWARD, *FOR_BASH]]


@pytest.mark.parametrize(
    "template",
    [
        "a[{}]=1",
        "a=([{}]=1)",
        "a=(1); echo ${a[{}]}",
        "i={}; a=(1); echo ${a[i]} ${a[$i]}",
        "i={}; a[i]=1",
        "x=abc; i={}; echo ${x:i}",
        "i={}; echo ${!i}",
        "i={}; echo ${i@P}",
        "for n in {}; do echo $((n)); done",
        "read n <<< {}; ((n))",
        "set -- {}; echo $[$1]",
        "echo {} > f; echo $(( $(cat f) ))",
        "f() { [[ $1 -eq 1 ]]; }; f {}",
        "[[ -v {} ]]",
        "test -v {}",
        'n={}; test -v "$n"',
        "n={}; let n+1",
        "declare -i n; n={}",
        "declare -a a={}",
        "a=(); declare a={}",
        "declare -n r={}; echo $r",
        'n={}; read "$n" <<< x',
        "a=(1); unset {}",
        "printf -v {} x",
        "RANDOM={}",
        "for ((i = 0; i < {}; i++)); do :; done",
        "source <(echo {})",
        ". /dev/stdin <<< {}",
        "bash <(echo {})",
        "bash < <(echo {})",
        "bash <<< {}",
        "echo {1..{}}",
    ],
)
def test_bash_never_evaluates_a_value(template):
    assert b"12" in render(template, b"12")
    for value in [
        b"a[$(touch ran)]",
        b"a[`touch ran`]",
        b"$(touch ran)",
        b"($(touch ran))",
        b"(<(touch ran))",
    ]:
        with pytest.raises(BadInput, match="touch ran"):
            render(template, value)


def test_a_value_can_end_a_range():
    assert printed("bash", [render("echo {1..{}}", b"3")]) == [b"1 2 3\n"]


def test_a_shell_of_another_family_gets_only_values_that_need_no_quotes():
    template = Template(["foreach x (1) echo"], Fields([""]), "tcsh")
    assert template.render((b"a.txt",), 1) == b"foreach x (1) echo a.txt"
    with pytest.raises(BadInput, match="tcsh"):
        template.render((b"a!b",), 1)


@settings(max_examples=40)
@given(st.lists(st.text("'\"\\$`(){}\n ;#%a=~*", max_size=12), min_size=10, max_size=10))
def test_any_text_comes_through(values):
    template = 'printf %s. {} \'{}\' "{}" "$(printf %s. {})"; cat <<E\n{}\nE'
    outputs = printed(SHELLS[0], [render(template, value.encode()) for value in values])
    assert outputs == [f"{v}.{v}.{v}.{v}..{v}\n".encode() for v in values]


@pytest.mark.parametrize(
    "template",
    [
        "echo $(({} + 1))",
        "echo ${x:{}}",
        "((x = {}))",
        "n={}; echo $((n + 1))",
        "[[ {} -gt 1 ]]",
        "[[ -f x && {} -gt 1 ]]",
        "eval echo {}",
        'x={}; eval "echo $x"',
        "echo echo {} | sh",
        "sh <<EOF\necho {}\nEOF",
        'sh -c "echo $HOME {}"',
        "ssh node ls {}",
        "python3 -c 'print(\"{}\")'",
        "awk '{ print \"{}\" }' file",
        "sed 's/a/{}/' file",
        "sbatch --wrap 'echo {}'",
        "echo >&{}",
        "$SHELL -c 'echo {}'",
        '"${PYTHON}" -c "print({})"',
        "python3 -W ignore -c 'print({})'",
        "env -S 'echo {}'",
    ],
)
def test_only_plain_values_reach_a_second_interpreter(template):
    assert b"12" in render(template, b"12")
    with pytest.raises(BadInput, match="touch ran"):
        render(template, b"a[$(touch ran)]")


@pytest.mark.parametrize(
    "template",
    ["python3 fit.py -c {}", "awk -v n={} '{ print n }' {}", "sed -i s/a/b/ {}", "cat {} | python3 fit.py"],
)
def test_an_interpreter_takes_any_value_as_an_argument(template):
    assert b"'$(x)'" in render(template, b"$(x)")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("echo ${}", "variable"),
        ("echo \\{}", "backslash"),
        ("echo $'{}'", "close the quotes"),
        ("cat <<{}\nx", "here-document"),
        ("echo '{}", "closing '"),
        ("echo $(a {}", r"closing \)"),
        ("echo {2}", "names no column"),
        ("echo a;", "no placeholder"),
        ("echo a # note", "no placeholder"),
        ("echo " + "$(" * 500, "nests"),
    ],
)
def test_what_cannot_be_made_safe_is_refused(template, cause):
    with pytest.raises(BadInput, match=cause):
        render(template, b"x")


def test_a_redirection_does_not_hide_an_inner_script():
    assert shlex.split(render("sh -c &>log 'echo {}'", b"a b").decode())[-1] == "echo 'a b'"


def test_a_simple_command_stays_simple():
    assert render("gzip -k {}", b"dir/a.txt") == b"gzip -k dir/a.txt"
    assert render(["gzip", "-k"], b"a b") == b"gzip -k 'a b'"
    assert render("{} x", b"A=1") == b"'A=1' x"
    assert render("grep -E '[0-9]{3}' ${HOME} {{}} {}", b"f").endswith(b"'[0-9]{3}' ${HOME} {} \"${_wy1}\"")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("a/b.c/d.tar.gz", "a/b.c/d.tar d.tar.gz a/b.c d.tar 7"),
        ("a.b/c", "a.b/c c a.b c 7"),
        ("c.txt", "c c.txt . c 7"),
        ("/c", "/c c / c 7"),
    ],
)
def test_path_placeholders(path, expected):
    assert render("echo {.} {/} {//} {/.} {#}", os.fsencode(path), number=7) == f"echo {expected}".encode()


def test_columns_by_place_and_by_name():
    columns = ["Sample ID", "file"]
    assert render("x {sample_id} {File/.} {2} {}", b"s", b"d/f.c", columns=columns) == b"x s f d/f.c s d/f.c"
    with pytest.raises(BadInput, match=r"\{flie\} names no column; there are: Sample ID, file"):
        render("x {flie}", b"s", b"f", columns=columns)
