import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workyard import jx


def value(text, **names):
    return jx.parse(text).evaluate(names)


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("[010, .5, 1e3, 1., -7/2, -7%3, 7.5%2, 1/2.0,] # note", "[10,0.5,1000,1,-3,-1,1,0.5]"),
        ('["a"+1, 1.5+"a", "a"+true, "a"+1+"b"+2, [1]+[2]+[3]]', '["a1","1.5a","atrue","a1b2",[1,2,3]]'),
        ("[1==1.0, [1]==[1.0], true==1, null!=1, 1+2+3, 2*3*4]", "[true,false,false,true,6,24]"),
        ("[false and 1, true or missing, not true or true]", "[false,true,true]"),
        ("[0, x*y for x in range(3) if x>0 for y in range(x), 9]", "[0,0,0,2,9]"),
        ('{"a":1, "a":2, "k"+x: x for x in [1,2]}', '{"a":1,"k1":1,"k2":2}'),
        ("[[1,2,3][-1], [1,2,3][1:], [1,2,3][:-5], [1,2].len()]", "[3,[2,3],[],2]"),
        ('{"define":{"a":b+1,"b":2},"x":template("{{{a}}}")}', '{"define":{"a":3,"b":2},"x":"{3}"}'),
        ('[{"a":1},{"a":2}].where(a>1).project(format("%d%%",a))', '["2%"]'),
        (r'"caf\u00e9 \ud83d\ude00 it\'s"', '"café 😀 it\'s"'),
        ("0.1+0.2+0.3", "0.6"),
    ],
)
def test_values(text, printed):
    assert jx.dumps(value(text)) == printed


@pytest.mark.parametrize(
    ("text", "stock", "usual"),
    [
        ("10-3-2", "10 - (3 - 2), which is 9", "(10 - 3) - 2, which is 5"),
        ("1-2+3-4", "1 - (2 + (3 - 4)), which is 0", "((1 - 2) + 3) - 4, which is -2"),
        ('"n"+1+2', '"n" + (1 + 2), which is "n3"', '("n" + 1) + 2, which is "n12"'),
        ("true or true and false", "(true or true) and false, which is false", "true or (true and false)"),
        ("not 1 == 2", "(not 1) == 2, which is an error", "not (1 == 2), which is true"),
    ],
)
def test_a_value_that_depends_on_grouping_is_refused_with_both_forms(text, stock, usual):
    with pytest.raises(jx.Ambiguous) as caught:
        value(text)
    assert f"Makeflow reads:  {stock}" in str(caught.value)
    assert f"usually read as: {usual}" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n  "a": [1,\n   2 3]}', "w.jx:3:6: expected ',' or ']'"),
        ("[1,\n  size]", "w.jx:2:3: the name size is not defined"),
        ('["a", "b]', "w.jx:1:7: expected a value, but found a string that is never closed"),
        ("[1, 4/0]", "w.jx:1:5: division by zero"),
        ("9223372036854775807+1", "does not fit in a 64-bit integer"),
        ('{"define":{"a":b,"b":a}}', "a is defined in terms of itself"),
        ('{"rules":[]} {"rules":[1]}', "w.jx:1:14: expected an operator or the end"),
        (r'like("a1", "\\d")', r"write \[0-9\]"),
    ],
)
def test_errors_say_where(text, message):
    with pytest.raises(jx.JxError, match=message):
        jx.parse(jx.SourceText(text, "w.jx")).evaluate()


def doubling(seed, step):
    steps = ",".join(f'"a{n + 1}":' + step.replace("@", f"a{n}") for n in range(60))
    return f'{{"define":{{"a0":{seed},{steps}}}}}'


@pytest.mark.parametrize(
    "text",
    [
        "[" * 100_000,
        "[" * 65 + "1" + "]" * 65,
        "-" * 1000 + "1",
        "a" + "[0]" * 1000,
        "range(9223372036854775807)",
        "[1 for a in range(100000) for b in range(100000)]",
        "[a for a in range(3000) for b in range(3000)]",
        doubling('"x"', "@+@"),
        doubling("[1]", "@+@"),
        doubling("[1]", "[@,@]"),
    ],
    ids=lambda text: text[:30],
)
def test_limits(text):
    with pytest.raises(jx.LimitExceeded):
        jx.dumps(value(text))


def test_what_is_within_the_limits_works():
    assert jx.dumps(value("[" * 63 + "1+x" + "]" * 63, x=1)) == "[" * 63 + "2" + "]" * 63
    assert value("+".join(["1"] * 20_000)) == 20_000
    assert value("(" * 60 + "0" + "-0-0)" * 60) == 0


def test_a_filter_matches_only_on_true():
    wanted = jx.parse('type == "m" and like(project, "^s[[:alpha:]]+$") and tasks > 1', limits=jx.FILTER)
    assert wanted.matches({"type": "m", "project": "scan", "tasks": 2})
    assert not wanted.matches({"type": "m", "project": "scan"})
    assert not wanted.matches({"type": "m", "project": 7, "tasks": 2})
    assert not jx.parse("1").matches({})


def test_a_filter_cannot_read_files_or_run_long(tmp_path):
    listing = f'listdir("{tmp_path}") == []'
    assert jx.parse(listing).matches({})
    assert not jx.parse(listing, limits=jx.FILTER).matches({})
    assert not jx.parse('like(name, "^(a+)+$")', limits=jx.FILTER).matches({"name": "a" * 5000 + "!"})
    with pytest.raises(jx.LimitExceeded):
        jx.parse("[[y for y in range(200)] for x in range(200)] == []", limits=jx.FILTER).matches({})


def test_fetch_reads_data_and_evaluates_nothing(tmp_path):
    (tmp_path / "a.json").write_bytes(b'\xef\xbb\xbf{"n": -1,\r\n}')
    (tmp_path / "b.jx").write_text('{"n": [1+1]}')
    assert value('fetch(dir + "/a.json")', dir=str(tmp_path)) == {"n": -1}
    with pytest.raises(jx.ParseError, match=r"b\.jx:1:8: expected plain JSON"):
        value('fetch(dir + "/b.jx")', dir=str(tmp_path))


def test_large_and_small_json_read_alike():
    assert jx.parse_data('{"a":1,"a":2}' + " " * 100_000) == jx.parse_data('{"a":1,"a":2}') == {"a": 1}


WORDS = (
    '[ ] { } ( ) , : . " \\ # \n 0 1 -1 1e308 2.5 "a" "%d" "{x}" "(" x for in if not and or + - * / % == < '
    "true null range( len( format( template( like( join( keys( select( ceil( basename( schema("
)


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(WORDS.split(" ")), max_size=12).map(" ".join) | st.text(max_size=20))
def test_any_text_gives_json_or_a_jx_error(text):
    with contextlib.suppress(jx.JxError):
        printed = jx.dumps(jx.parse(text, limits=jx.FILTER).evaluate({"x": [1, {"a": "b"}]}))
        assert isinstance(printed, str) and printed
