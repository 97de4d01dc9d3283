"""GNU parallel's placeholders that `workyard run` lacks. Passed on as text, they would give wrong results."""

import re

from workyard.model.errors import BadInput

_IN_BASH = "start the command with v={}; and write "
_NEAREST = {
    r"-\d+(?:\.|/|//|/\.)?": "number the columns from the first, as {1}",
    r"\d*\.\.\.?": _IN_BASH + '"${v%.*.*}", with one .* for each extension',
    r"\d*/\.\.\.?": 'start the command with v={/}; and write "${v%.*.*}", with one .* for each extension',
    r"\d*\+/": "write {//}",
    r"\d*\+\.{1,3}": _IN_BASH + '"${v##*.}" for the last extension',
    r"##": "count the input first, as with wc -l",
    r"0[#%]": "write $(printf %04d {#}), or the same with {%}",
    r"(?:seq|slot)-1": "write $(({#} - 1)) or $(({%} - 1))",
    r"slot": "write {%}",
    r"choose_k|uniq": "make the list of combinations first, and give it with --colsep",
    r"host|sshlogin|agrp|hgrp": "write $HOSTNAME",
    r"%jq:.*%": "write $(jq -r EXPRESSION <<< {})",
    # Bash's own brace expansions have a comma, and Python's formats have one colon.
    r"\d*(?::-\S+|:\d+:\d+|[#%^][^\s,]+|/[^\s,]*/[^\s,]+|/[^\s,/]+/)": _IN_BASH
    + "bash's ${v...} of that form",
    r"\d*[#%]?:%\S*\w": "use printf, as in $(printf %04d {#})",
}
_PERL = re.compile(r"(?<![{$])\{-?\d*=.*?=\}", re.DOTALL)
_VARIABLES = {"PARALLEL_SEQ": "{#}", "PARALLEL_JOBSLOT": "{%}", "PARALLEL_TMP": "$(mktemp)"}
_VARIABLE = re.compile(rf"\$\{{?({'|'.join(_VARIABLES)})\b")
# Most commands have none, and compiling each form would delay the start.
_COULD_BE = re.compile(r"[-\d.+/#%^:a-z]\S*|%jq:.*")


def nearest_way(inner: str) -> str | None:
    """What to write instead, if the text between two braces is one of them."""
    forms = _NEAREST.items() if _COULD_BE.fullmatch(inner) else ()
    return next((way for form, way in forms if re.fullmatch(form, inner)), None)


def refusal(placeholder: str, way: str) -> BadInput:
    return BadInput(
        f"{placeholder} is a placeholder of GNU parallel's that Workyard does not have",
        hint=f"{way}. For the braces themselves, write {{{placeholder}}}",
    )


def refuse_code(template: str) -> None:
    """Refuse a Perl expression, which may hold braces of its own, and parallel's variables."""
    if found := _PERL.search(template):
        raise refusal(found[0], _IN_BASH + 'the change in bash, such as "${v/_R1/_R2}"')
    if found := _VARIABLE.search(template):
        raise BadInput(f"${found[1]} is set only by GNU parallel", hint=f"write {_VARIABLES[found[1]]}")
