"""What the manual's prose points to exists."""

import functools
import itertools
import re
from collections import Counter
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.docs import reference
from tests.docs.pages import PAGES
from workyard.cli.main import COMMANDS, build_parser


@functools.cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors_of(page):
    """As GitHub makes them from the headings."""
    seen = Counter()
    for opening, heading in itertools.pairwise(tokens_of(page)):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def broken_links(page):
    def is_broken(link):
        scheme, _, path, _, anchor = urlsplit(link)
        target = page.parent / path if path else page
        return not scheme and (not target.exists() or (anchor and anchor not in anchors_of(target)))

    parts = [part for token in tokens_of(page) for part in token.children or ()]
    links = [part.attrs.get("href") or part.attrs.get("src") for part in parts]
    return [link for link in links if link and is_broken(link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_manual_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_link_to_a_missing_page_or_heading_is_caught(tmp_path):
    (tmp_path / "a.md").write_text("# The `run`'s own\n\n## Again\n\n## Again\n\n```sh\n# comment\n```")
    good = ["a.md", "a.md#the-runs-own", "a.md#again-1", "#here", "https://example.org/#x"]
    bad = ["c.md", "a.md#comment", "a.md#here", "#again"]
    (tmp_path / "b.md").write_text("# Here\n" + " ".join(f"[`x`]({link})" for link in good + bad))
    assert broken_links(tmp_path / "b.md") == bad


def test_the_command_line_reference_is_what_the_parser_gives():
    assert reference.PAGE.read_text() == reference.page(), "run python -m tests.docs.reference"


def test_every_flag_in_the_manuals_command_lines_exists():
    (commands,) = build_parser(COMMANDS)._subparsers._group_actions
    unknown = []
    for page in PAGES:
        for name, rest in re.findall(r"(?:^|`|\$ )workyard (\w+)([^`#|\n]*)", page.read_text(), re.MULTILINE):
            if name in commands.choices and name != "dropin":
                flags = re.findall(r"(?<=\s)--[\w-]+", re.sub(r"'.*?'|\".*?\"", "", rest))
                known = commands.choices[name]._option_string_actions
                unknown += [(page.name, name, flag) for flag in flags if flag not in known]
    assert unknown == []
