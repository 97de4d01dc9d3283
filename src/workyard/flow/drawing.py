"""A picture of a workflow, as DOT or SVG. A large one is drawn with like rules merged."""

from collections import Counter
from html import escape
from typing import NamedTuple

from workyard.flow.graph import Graph
from workyard.model.errors import BadInput, printable
from workyard.model.units import count

_MOST_BOXES = 200
_COLOURS = ("#cfe2f3", "#d9ead3", "#fff2cc", "#f4cccc", "#d9d2e9", "#fce5cd", "#d0e0e3", "#ead1dc")
_LABEL = 30
_WIDTH, _HEIGHT, _GAP_X, _GAP_Y = 230, 44, 16, 44


class _Box(NamedTuple):
    lines: tuple[str, str]
    colour: str
    row: int


def _short(text: str) -> str:
    text = printable(" ".join(text.split()))
    return text if len(text) <= _LABEL else text[: _LABEL - 3] + "..."


def dot_string(text: str) -> str:
    return '"{}"'.format(printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n"))


def depths_of(graph: Graph) -> list[int]:
    """For each rule, the length of the longest chain of rules that it waits for."""
    depths = [0] * len(graph.rules)
    for number in graph.order:
        depths[number] = 1 + max((depths[parent] for parent in graph.parents[number]), default=-1)
    return depths


def _boxes(graph: Graph) -> tuple[list[_Box], list[tuple[int, int]]]:
    depths = depths_of(graph)
    categories = [rule.settings.category for rule in graph.rules]
    keys: list[object] = list(range(len(graph.rules)))
    if len(keys) > _MOST_BOXES:
        keys = list(zip(depths, categories, strict=True))
    if len(set(keys)) > _MOST_BOXES:
        keys = list(categories)
    sizes, colours = Counter(keys), {name: place for place, name in enumerate(dict.fromkeys(categories))}
    places: dict[object, int] = {}
    boxes: list[_Box] = []
    for number in graph.order:
        if (key := keys[number]) not in places:
            places[key] = len(boxes)
            rule = graph.rules[number]
            made = (
                " ".join(rule.outputs)
                if sizes[key] == 1
                else f"{count(sizes[key], 'rule')}: {categories[number]}"
            )
            colour = _COLOURS[colours[categories[number]] % len(_COLOURS)]
            boxes.append(_Box((_short(made), _short(rule.title())), colour, depths[number]))
    edges = {
        (places[keys[parent]], places[keys[child]])
        for child in graph.order
        for parent in graph.parents[child]
    }
    return boxes, sorted(edge for edge in edges if edge[0] != edge[1])


def _dot(boxes: list[_Box], edges: list[tuple[int, int]]) -> list[str]:
    lines = ["digraph workflow {", '  node [shape=box, style="rounded,filled", fontname=monospace];']
    for number, box in enumerate(boxes):
        label = dot_string("\n".join(box.lines))
        lines.append(f'  r{number} [label={label}, fillcolor="{box.colour}"];')
    return [*lines, *(f"  r{parent} -> r{child};" for parent, child in edges), "}"]


def _svg(boxes: list[_Box], edges: list[tuple[int, int]]) -> list[str]:
    in_row = Counter(box.row for box in boxes)
    rows = {row: place for place, row in enumerate(sorted(in_row))}
    width = max(in_row.values(), default=1) * (_WIDTH + _GAP_X)
    seen: Counter[int] = Counter()
    tops = []
    for box in boxes:
        column = seen[box.row] - (in_row[box.row] - 1) / 2
        seen[box.row] += 1
        tops.append(
            (round(width / 2 + column * (_WIDTH + _GAP_X)), _GAP_Y // 2 + rows[box.row] * (_HEIGHT + _GAP_Y))
        )
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {len(rows) * (_HEIGHT + _GAP_Y)}"'
        ' font-family="monospace" font-size="12" text-anchor="middle">',
        '<marker id="tip" markerWidth="8" markerHeight="8" refX="8" refY="4" orient="auto">'
        '<path d="M0 0L8 4L0 8z" fill="#777"/></marker>',
    ]
    for parent, child in edges:
        (x1, y1), (x2, y2) = tops[parent], tops[child]
        lines.append(f'<path d="M{x1} {y1 + _HEIGHT}L{x2} {y2}" stroke="#777" marker-end="url(#tip)"/>')
    for box, (x, y) in zip(boxes, tops, strict=True):
        lines += [
            f'<rect x="{x - _WIDTH // 2}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="6"'
            f' fill="{box.colour}" stroke="#555"/>',
            f'<text x="{x}" y="{y + 18}" font-weight="bold">{escape(box.lines[0])}</text>',
            f'<text x="{x}" y="{y + 35}">{escape(box.lines[1])}</text>',
        ]
    return [*lines, "</svg>"]


def draw(graph: Graph, path: str) -> None:
    """Write SVG or DOT, as the name ends; `-` prints DOT."""
    if path != "-" and not path.lower().endswith((".svg", ".dot", ".gv")):
        raise BadInput(f"cannot tell what to write to {path}", hint="end the name with .svg or .dot")
    render = _svg if path.lower().endswith(".svg") else _dot
    with open(1 if path == "-" else path, "w", encoding="utf-8", closefd=path != "-") as file:
        print(*render(*_boxes(graph)), sep="\n", file=file)
