"""What the manual's prose points to exists."""

import re

import pytest

from tests.docs.pages import PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_manual_lead_somewhere(page):
    targets = re.findall(
        r"\]\(([^)#:]+)[^):]*\)", re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_flag_in_the_manuals_command_lines_exists():
    from workyard.cli.main import COMMANDS, build_parser

    (commands,) = build_parser(COMMANDS)._subparsers._group_actions
    unknown = []
    for page in PAGES:
        for name, rest in re.findall(r"(?:^|`|\$ )workyard (\w+)([^`#|\n]*)", page.read_text(), re.MULTILINE):
            if name in commands.choices and name != "dropin":
                flags = re.findall(r"(?<=\s)--[\w-]+", re.sub(r"'.*?'|\".*?\"", "", rest))
                known = commands.choices[name]._option_string_actions
                unknown += [(page.name, name, flag) for flag in flags if flag not in known]
    assert unknown == []
