"""Write the reference page of the command line from the parser: python -m tests.docs.reference"""

import argparse
import re

from tests.docs.pages import ROOT
from workyard.cli.main import COMMANDS, build_parser

PAGE = ROOT / "docs/reference/command-line.md"
OPENING = """# The command line

<!-- `python -m tests.docs.reference` writes this page from the code. -->

Every command and flag of `workyard`. `workyard COMMAND --help` prints the same.
Sizes are megabytes, or text such as `8GB`.
Times are seconds, or text such as `2h`.
"""


def plain(text):
    """Escaped, so that Markdown shows it as it is."""
    return re.sub(r"([\\|*_<`\[$])", r"\\\1", " ".join(text.split()))


def row(parser, action):
    words = ", ".join(action.option_strings)
    if action.nargs != 0:
        value = action.dest.upper() if action.option_strings else action.dest
        words = f"{words} {parser._get_formatter()._format_args(action, value)}".strip()
    meaning = plain((action.help or "") % vars(action))
    return "| `{}` | {} |".format(words.replace("|", r"\|"), meaning)


def section(name, parser):
    yield f"\n## {name}\n\n{plain(parser.description)}"
    for group in parser._action_groups:
        shown = [
            each for each in group._group_actions if each.help != argparse.SUPPRESS and each.dest != "help"
        ]
        if shown:
            title = group.title.replace("positional arguments", "arguments")
            yield f"\n| {title[0].upper()}{title[1:]} | Meaning |\n|---|---|"
            yield from (row(parser, action) for action in shown)


def page():
    (commands,) = build_parser(COMMANDS)._subparsers._group_actions
    lines = [OPENING, "| Command | What it does |\n|---|---|"]
    lines += [f"| [`{name}`](#{name}) | {plain(summary)} |" for name, summary in COMMANDS.items()]
    for name, parser in commands.choices.items():
        lines += section(name, parser)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
