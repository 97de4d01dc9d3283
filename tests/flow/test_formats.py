import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from workyard.flow.drawing import draw
from workyard.flow.graph import Graph
from workyard.flow.load import evaluate_arguments, format_of, load
from workyard.flow.rules import RuleSettings
from workyard.model.errors import BadInput
from workyard.model.resources import Request


def read(text, name="w.mf", **arguments):
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return load(name, format_of(name), arguments)


CLASSIC = """\
SIZE=10 # a comment
export LANG=C
CATEGORY=sim
CORES=2
.MAKEFLOW MEMORY 100
out.dat->o: in.dat->i ./sim.exe
@SIZE+=20
\t./sim.exe -n $(SIZE) i > o

CATEGORY=default
LIST=out.dat "café au lait"
total: $LIST
    LOCAL wc -l ${LIST} \\
      > total # $UNDEFINED
sub.out: total
\tMAKEFLOW sub.mf
export SIZE
"""


def test_classic():
    simulate, total, sub = read(CLASSIC).rules
    assert simulate.command == "./sim.exe -n 10 20 i > o"
    assert (simulate.inputs, simulate.outputs) == (("in.dat", "sim.exe"), ("out.dat",))
    assert simulate.renamed == {"in.dat": "i", "out.dat": "o"}
    environment = (("CATEGORY", "sim"), ("LANG", "C"), ("SIZE", "10 20"))
    assert simulate.settings == RuleSettings("sim", request=Request(2, 100), environment=environment)
    assert total.command.split() == ["wc", "-l", "out.dat", '"café', "au", 'lait"', ">", "total"]
    assert total.inputs == ("out.dat", "café au lait")
    assert (
        total.settings.local and total.settings.request.cores is None and total.settings.category == "default"
    )
    assert (sub.child.path, sub.inputs, sub.settings.local) == ("sub.mf", ("total", "sub.mf"), False)


DOCUMENT = """{
  "define": {"N": 2, "name": "café"},
  "environment": {"A": "top", "B": "top", "C": "top"},
  "default_category": "base",
  "categories": {
    "base": {"resources": {"cores": 1, "memory": 50}},
    "big": {"resources": {"cores": 4}, "environment": {"B": "big", "C": "big"}},
  },
  "rules": [
    {"command": "make " + i, "outputs": [name + i], "category": "big", "environment": {"C": i}}
        for i in range(N),
    {"workflow": "sub.jx", "args": {"N": N},
        "inputs": [{"dag_name": "a", "task_name": "b"}], "local_job": true},
  ]
}
"""


def test_jx():
    *made, sub = read(DOCUMENT, "w.jx", N=3).rules
    assert [(rule.command, rule.outputs) for rule in made] == [(f"make {n}", (f"café{n}",)) for n in range(3)]
    environment = (("A", "top"), ("B", "big"), ("C", "2"))
    assert made[2].settings == RuleSettings("big", request=Request(4, 50), environment=environment)
    assert (sub.child.arguments, sub.renamed, sub.settings.category) == ({"N": 3}, {"a": "b"}, "base")
    assert sub.settings.local


def test_arguments_apply_left_to_right():
    Path("args.jx").write_text('{"b": a + 1, "c": 0}')
    given = [("define", "a=1"), ("file", "args.jx"), ("define", "c=b*2")]
    assert evaluate_arguments(given) == {"a": 1, "b": 2, "c": 4}
    with pytest.raises(BadInput, match="text needs quotes"):
        evaluate_arguments([("define", "name=Ada")])


PLAIN = json.dumps({"rules": [{"command": "touch é", "outputs": ["é"]}]}, indent=1)


@pytest.mark.parametrize(("name", "text"), [("w.mf", CLASSIC), ("w.jx", DOCUMENT), ("W.JSON", PLAIN)])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: "\n \n" + text.rstrip(),
    ],
)
def test_however_a_file_was_saved(name, text, save):
    assert read(save(text), name).rules == read(text, name).rules


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("w.mf", "a:\n\techo $NO_SUCH_NAME", "w.mf:2:7: the variable NO_SUCH_NAME is not defined"),
        ("w.mf", "a:\n\techo $$", r"w.mf:2:7: '\$' must start"),
        ("w.mf", "a:\n\techo it's\n", "w.mf:2:9: this quote is never closed"),
        ("w.mf", "a:\n\ttrue\n\ttrue\n", "w.mf:3:1: a rule has exactly one command"),
        ("w.mf", "a:\nb:\n\ttrue\n", "w.mf:2:1: expected the command"),
        ("w.mf", "\n\na: b\n", "w.mf:3:1: this rule has no command"),
        ("w.mf", "a b\n", "w.mf:1:1: expected a rule"),
        ("w.mf", "\nCORES=many\n", "w.mf:2:1: CORES must be a number"),
        ("w.mf", "A=xxxxxxxx\n" + "A=$A$A\n" * 60, "variables may expand to"),
        ("w.mf", '{"rules": []}', "looks like JSON"),
        ("w.mf", "é:".encode("utf-16"), "not UTF-8"),
        (
            "w.mf",
            "a:\n\ttrue\n./a:\n\ttrue\n",
            r"w.mf:3:1: a is made by rule 1 and also by rule 0 \(w.mf:1:1\)",
        ),
        ("w.mf", "z: a\n\ttrue\na: b\n\ttrue\nb: a\n\ttrue\n", "w.mf:3:1: a cycle of 2 rules"),
        ("w.json", '{"rules": [\n {"command": "a" + 1}]}', "w.json:2:14: expected plain JSON"),
        ("w.json", '{"Rules": []}', 'an object with "rules"'),
        (
            "w.json",
            '{"rules": [\n {"command": "a", "input": ["b"]}]}',
            'w.json:2:19: "input" would be ignored',
        ),
        (
            "w.json",
            '{"rules": [\n {"command": "a", "inputs": "b"}]}',
            'w.json:2:19: "inputs" must be an array',
        ),
        (
            "w.jx",
            '{"rules": [\n {"command": "a",\n  "resources": {"gpu": n}} for n in [1]]}',
            'w.jx:3:17: "gpu"',
        ),
        (
            "w.jx",
            '{"rules": [\n {"command": "a", "outputs": ["x"]} for n in [1, 2]]}',
            "w.jx:2:2: x is made by",
        ),
        ("w.jx", '{"rules": [{"command": "sleep " + (10-3-2)}]}', "w.jx:1:36: this can be read in two ways"),
    ],
)
def test_errors_give_file_line_and_column(name, text, message):
    with pytest.raises(BadInput, match=message):
        Graph(read(text, name))


def test_a_long_chain_written_backwards_needs_no_recursion():
    graph = Graph(read("".join(f"f{n + 1}: f{n}\n\ttrue\n" for n in reversed(range(20_000)))))
    assert graph.order == list(reversed(range(20_000)))
    assert graph.heights() == list(range(20_000))
    assert list(graph.sources) == ["f0"]


def test_drawings():
    graph = Graph(read('a: \n\techo "<&>" > a\n' + "".join(f"b{n}: a\n\ttrue\n" for n in range(300))))
    draw(graph, "g.svg")
    texts = [node.text for node in ElementTree.parse("g.svg").findall("{*}text")]
    assert texts == ["a", 'echo "<&>" > a', "300 rules: default", "true"]
    draw(graph, "g.dot")
    assert r'"a\necho \"<&>\" > a"' in Path("g.dot").read_text()
    assert "r0 -> r1;" in Path("g.dot").read_text()


@pytest.mark.parametrize("form", [":\n\techo @ z\n", "X=@\n:\n\techo $X z\n", 'X=@\n:\n\techo "${X}" z\n'])
def test_classic_commands_are_those_that_stock_runs(cctools, form):
    texts = [
        "a  b",
        "'a  $A'",
        '"a  $(A)"',
        "$A.c",
        r'"a\tb\n\0"',
        r"'a\tb'",
        r"a\\tb",
        r'"a\\tb"',
        "a\\\n b",
    ]
    for text in texts:
        (rule,) = read("A=1\nA+=2\nCATEGORY=c\nA=3\nCATEGORY=d\nB=4\n" + form.replace("@", text)).rules
        run = subprocess.run([cctools / "bin/makeflow", "w.mf"], capture_output=True, text=True, timeout=60)
        # The job's own output may come before or after the "submitted" line that follows.
        assert f"submitting job: {rule.command}\n" in run.stdout
        Path("w.mf.makeflowlog").unlink()


PIECES = [
    *"a:=$(){}\"'\\#@ \t\n\n/.\0é",
    "->",
    "+=",
    "export ",
    ".MAKEFLOW ",
    "CORES",
    "LOCAL ",
    "MAKEFLOW ",
    "a:\n\t",
]
NAMES = "command workflow args inputs outputs resources environment category local_job cores memory dag_name"
KEYS = st.sampled_from(NAMES.split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(["", "a", "=", "\0"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
RULES = st.lists(
    st.dictionaries(KEYS, VALUES, max_size=2).map(lambda rule: {"command": "a", **rule}), max_size=2
)
DOCUMENTS = st.fixed_dictionaries(
    {"rules": RULES | VALUES}, optional={"categories": VALUES, "environment": VALUES}
)


@settings(max_examples=600, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), DOCUMENTS.map(json.dumps))
def test_any_file_gives_a_graph_or_an_error_with_a_place(classic, document):
    for name, text in (("w.mf", classic), ("w.json", document)):
        try:
            graph = Graph(read(text, name))
        except BadInput as error:
            assert str(error).startswith(f"{name}:")
        else:
            assert sorted(graph.order) == list(range(len(graph.rules)))
