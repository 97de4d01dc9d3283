"""The manual's examples, as steps that a reader would take, a page at a time from top to bottom.

| In the Markdown | What the reader does |
|---|---|
| A `sh` block | Types it, in one shell for the whole page. Every command must succeed. |
| A `console` block | Types each line after `$ `, and must see the lines below it |
| A `python` block | Saves it and runs it |
| An `output` block | Must have seen it from the block before |
| `<!-- save as: FILE -->` above a block | Saves it |
| `<!-- not run: REASON -->` above a block | Passes over it |
| `<!-- test: COMMANDS -->` | Types what the page leaves to the reader, or what checks it |

Any other block is an error. In what is seen, `...` stands for anything.
"""

import re
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
_NOTE = re.compile(r"<!--\s*(save as|not run|test):\s*(\S.*?)\s*-->\s*", re.DOTALL)


class Step(NamedTuple):
    line: int
    commands: str = ""
    file: tuple[str, str] | None = None
    """A name and a text, saved before the commands are typed."""
    shown: str | None = None
    may_fail: bool = False


def steps_of(markdown):
    steps, above = [], {}
    for token in MarkdownIt().parse(markdown):
        line, notes, above = token.map and token.map[0] + 1, above, {}
        if token.type == "html_block" and (note := _NOTE.fullmatch(token.content)):
            above = {note[1]: note[2]}
            steps += [Step(line, note[2])] if note[1] == "test" else []
        elif token.type not in ("fence", "code_block") or "not run" in notes:
            continue
        elif "save as" in notes:
            steps.append(Step(line, file=(notes["save as"], token.content)))
        elif token.info == "output" and steps:
            steps[-1] = steps[-1]._replace(shown=token.content)
        else:
            steps += _typed(line, token.info, token.content)
    return steps


def _typed(line, language, text):
    if language == "sh":
        return [Step(line, text)]
    if language == "python":
        return [Step(line, f"python line_{line}.py", (f"line_{line}.py", text))]
    if language == "console" and text.startswith("$ "):
        parts = [part.partition("\n") for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
        return [Step(line, command, shown=shown, may_fail=bool(shown)) for command, _, shown in parts]
    raise ValueError(f"the block at line {line} is neither run nor marked: see tests/docs/pages.py")
