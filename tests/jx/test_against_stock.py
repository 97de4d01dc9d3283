"""Random expressions must have the value that stock's jx2json gives, or be refused as ambiguous."""

import json
import random
import re
import subprocess

from workyard import jx

TEXTS = ["", "a", "b c", "a/b.txt", "/x/y/", "$a`b`", "/", "10", "A"]
PATTERNS = ["^a", "[[:digit:]]+$", "a|x", "^(a|b)+ ?c$", r"\\.txt", "b{1,2}"]

# For each type, the forms of an expression. <t> is a subexpression of type t.
FORMS = {
    "n": [
        *(f"<n> {symbol} <n>" for symbol in "++--**/"),
        "<i> % 7",
        "(<n>)",
        "- <n>",
        "ceil(<n>)",
        "floor(<n>)",
        "<i>",
    ],
    "i": [
        *(f"<i> {symbol} <i>" for symbol in "+-*/%"),
        "(<i>)",
        "len(<a>)",
        "(<a>).len()",
        "(<a>)[<i>]",
        '(<o>)["k"]',
    ],
    "s": [
        "<s> + <s>",
        "<s> + <n>",
        "(<b>) + <s>",
        'format("%d-%s %%", <i>, <s>)',
        'format("%f %e %G", <n> * 0.5, 1.5, 1e-9)',
        'template("{k}{{}}{ v }", {"k": <n>, "v": <s>})',
        "join([<s>, <s>])",
        "join(keys(<o>), <s>)",
        "basename(<s>)",
        'basename(<s>, ".txt")',
        "dirname(<s>)",
        "escape(<s>)",
    ],
    "b": [
        *(f"<{kind}> {symbol} <{kind}>" for kind in "ns" for symbol in ("==", "!=", "<", "<=", ">", ">=")),
        *(f"<b> {symbol} <b>" for symbol in ("and", "or", "&&", "||") * 3),
        "not <b>",
        "!(<b>)",
        "(<b>)",
        "<a> == <a>",
        "[<n>] == [<n>]",
        "<s> != <n>",
        *(f'like(<s>, "{pattern}")' for pattern in PATTERNS),
    ],
    "a": [
        "[<i>, <i>,]",
        "<a> + <a>",
        "range((<i>) % 9)",
        "range((<i>) % 9, (<i>) % 9, -2)",
        "(<a>)[<i>:]",
        "(<a>)[<i>:<i>]",
        "[0, x * <i> for x in <a> if x > <i>]",
        "[x + y for x in <a> for y in range(x % 3)]",
        "values(<o>)",
        "project([<o>, <o>], k + 1)",
        "[<o>, <o>].select(k > <i>).project(k)",
    ],
    "o": ['{"k": <i>, "j": <i>}', '{"j" + x: x for x in range(3), "k": <i>}'],
    "any": ["<n>", "<i>", "<s>", "<b>", "<b>", "<a>", "items(<o>)", 'schema([<o>, {"z": <n>}])'],
}
LEAVES = {
    "n": ["0", "1", "3", "-2", "0.5", "2.0", "1e3", "-1.25"],
    "i": ["0", "1", "2", "3", "7", "-1", "-4", "010"],
    "s": [json.dumps(text) for text in TEXTS],
    "b": ["true", "false"],
    "a": ["[]", "[1,2,3]", "[5]"],
    "o": ['{"k": 1}'],
}


def expression(chance, kind, depth):
    if depth <= 0:
        return chance.choice(LEAVES[kind])
    form = chance.choice(FORMS[kind])
    return re.sub(r"<(\w)>", lambda part: expression(chance, part[1], depth - chance.randint(1, 2)), form)


def stock(cctools, text):
    run = subprocess.run([cctools / "bin/jx2json"], input=text, capture_output=True, text=True, timeout=60)
    return run.stdout.strip()


def test_values_are_stocks(cctools):
    chance = random.Random(7)
    valued, failing, refused = {}, [], []
    for _ in range(3000):
        text = expression(chance, "any", 5)
        try:
            valued[text] = jx.dumps(jx.parse(text).evaluate())
        except jx.EvaluationError:
            failing.append(text)
        except jx.Ambiguous:
            refused.append(text)
    assert len(valued) > 1500 and len(failing) > 100 and len(refused) > 100

    texts = list(valued)
    for start in range(0, len(texts), 100):
        batch = texts[start : start + 100]
        if stock(cctools, f"[{','.join(batch)}]") != f"[{','.join(valued[text] for text in batch)}]":
            for text in batch:
                assert valued[text] == stock(cctools, text), text
    for text in failing[:150]:
        assert "error(" in stock(cctools, text), text


def test_the_reading_that_a_refusal_calls_makeflows_is_stocks(cctools):
    chance = random.Random(8)
    checked = 0
    while checked < 100:
        text = f"<n> {chance.choice('-/*')} <n> {chance.choice('+-/')} <n> {chance.choice('+-*')} <n>"
        text = re.sub("<n>", lambda _: str(chance.randint(1, 50)), text)
        try:
            jx.parse(text).evaluate()
        except jx.Ambiguous as refusal:
            form, result = re.search(r"Makeflow reads: +(.*), which is (.*)", str(refusal)).groups()
            if result != "an error":
                assert stock(cctools, f"[{text}, {form}]") == f"[{result},{result}]"
                checked += 1
        except jx.EvaluationError:
            continue
