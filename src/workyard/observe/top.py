"""A live view of one run in the terminal."""

import asyncio
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.widgets import DataTable, Footer, ProgressBar, Sparkline, Static, TabbedContent, TabPane

from workyard.display.text import overview_text
from workyard.display.view import Grid, grid
from workyard.model.errors import WorkyardError, printable
from workyard.observe.doctor.text import report_text
from workyard.observe.watch import RunSummary, RunWatch
from workyard.system import threads

_TABLES = ("categories", "workers", "tasks", "failures")


class Top(App[None]):
    """Every string from the run is wrapped in `Text`, so that none is read as markup."""

    ENABLE_COMMAND_PALETTE = False
    CSS = """
    #overview { padding: 0 1; }
    ProgressBar, Sparkline { margin: 0 1; width: 1fr; }
    ProgressBar Bar { width: 1fr; }
    Sparkline { height: 2; }
    TabbedContent, ContentSwitcher, TabPane, DataTable { height: 1fr; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        ("q,ctrl+c", "quit", "Quit"),
        *((tab[0], f"show('{tab}')", tab.title()) for tab in (*_TABLES, "doctor")),
    ]

    def __init__(self, watch: RunWatch) -> None:
        super().__init__()
        self._source = watch

    def compose(self) -> ComposeResult:
        yield Static(id="overview")
        yield ProgressBar(show_eta=False)
        yield Sparkline()
        with TabbedContent():
            for tab in _TABLES:
                with TabPane("Running tasks" if tab == "tasks" else tab.title(), id=tab):
                    yield DataTable(cursor_type="none")
            with TabPane("Doctor", id="doctor"), VerticalScroll():
                yield Static(id="findings")
        yield Footer()

    def on_mount(self) -> None:
        self.run_worker(self._follow())

    def action_show(self, tab: str) -> None:
        self.query_one(TabbedContent).active = tab
        self.query_one(f"#{tab} > *").focus()

    async def _follow(self) -> None:
        shown = None
        while True:
            try:
                picture = await threads.shared.run(self._source.picture)
            except WorkyardError as error:
                self.query_one("#overview", Static).update(Text(printable(str(error)), style="red"))
            else:
                if picture != shown:
                    self._show(picture)
                shown = picture
            await asyncio.sleep(1)

    def _show(self, picture: RunSummary) -> None:
        view, samples = picture.overview, picture.samples
        text = Text(overview_text(view))
        text.stylize("bold", 0, text.plain.index("\n"))
        for finding in picture.doctor.findings[:2]:
            if finding.severity != "note":
                style = "red" if finding.severity == "critical" else "yellow"
                text.append(f"\n  {'Doctor':<11} {printable(finding.title)}", style)
        self.query_one("#overview", Static).update(text)
        self.query_one(ProgressBar).update(total=100, progress=view.percent or 0)
        self.query_one(ProgressBar).display = view.percent is not None
        self.query_one(Sparkline).data = [0, *(sample.cores_in_use for sample in samples)]
        grids = (picture.categories, picture.workers, picture.tasks, grid(picture.failures))
        for tab, table in zip(_TABLES, grids, strict=True):
            _fill(self.query_one(f"#{tab} DataTable", DataTable), table)
        self.query_one("#findings", Static).update(
            Text(report_text(picture.doctor, max(40, self.size.width - 4)))
        )


def _fill(widget: DataTable[Text], table: Grid) -> None:
    place = widget.scroll_offset
    widget.clear(columns=True)
    widget.add_columns(*(name.upper() for name in table.columns))
    for row in table.rows:
        cells = zip(row, table.numeric, strict=True)
        widget.add_row(*(Text(cell, justify="right" if numeric else "left") for cell, numeric in cells))
    if table.more:
        widget.add_row(Text(f"and {table.more:,} more"))
    widget.scroll_to(place.x, place.y, animate=False)
