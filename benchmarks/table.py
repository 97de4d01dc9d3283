"""`python -m benchmarks breadth`: every interface, by small and large inputs, beside its fastest peers."""

from dataclasses import replace
from typing import NamedTuple

from benchmarks.harness import SUBJECT, Row
from benchmarks.report import Result, show

NAME = "breadth"
BATCH_S = 1.0
HEADER = "| Workload | Input | Unit | Workyard | Best peer | Ratio | Others |\n" + "|---" * 7 + "|"


class Entry(NamedTuple):
    row: str
    size: str
    peers: str = ""
    """Those that came nearest when the row ran with all of its peers. Empty keeps them all."""
    is_new: bool = False
    """Nothing was tuned to it. Whoever changes the product for a row's sake clears this, and adds another."""


ENTRIES = [
    Entry("calls", "small", "mpi4py ray"),
    Entry("round_trip", "small", "mpi4py ray"),
    Entry("submit.records", "small", "ray parsl", is_new=True),
    Entry("everyday.motif_search", "small", "ray dask", is_new=True),
    Entry("everyday.dated_readings", "small", "ray dask", is_new=True),
    Entry("everyday.small_matrices", "small", "ray dask", is_new=True),
    Entry("everyday.frame_groups", "small", "ray parsl"),
    Entry("everyday.seeded_walks", "small", "ray dask", is_new=True),
    Entry("everyday.gene_sets", "small", "ray parsl"),
    Entry("everyday.read_files", "small", "ray parsl", is_new=True),
    Entry("everyday.float_lists", "large", "ray dask", is_new=True),
    Entry("submit.large", "large", "parsl ray"),
    Entry("submit.closures", "large", "taskvine ray"),
    Entry("submit.json", "large", "parsl dask", is_new=True),
    Entry("map.small", "small", "dask ray"),
    Entry("map.uneven", "small", "parsl ray", is_new=True),
    Entry("map.large", "large", "parsl dask"),
    Entry("map.tiles", "large", "parsl dask"),
    Entry("map.sequences", "large", "parsl ray"),
    Entry("map.plates", "large", "parsl ray"),
    Entry("commands", "small", "ray parsl"),
    Entry("command.pipelines", "small", "ray dask"),
    Entry("command.large", "large", "taskvine work_queue"),
    Entry("depend.chain", "small", "parsl ray"),
    Entry("depend.random", "small", "ray parsl", is_new=True),
    Entry("depend.large", "large", "dask ray"),
    Entry("depend.words", "large", "ray dask", is_new=True),
    Entry("run.small", "small"),
    Entry("run.table", "small"),
    Entry("run.large", "large"),
    Entry("run.sums", "small", is_new=True),
    Entry("run.logs", "large"),
    Entry("flow_wide_local_1000", "small"),
    Entry("flow_deep_worker_1000", "small"),
    Entry("flow_random", "small", is_new=True),
    Entry("flow_wide_worker_5000", "large"),
    Entry("flow_jx", "large"),
    Entry("flow_gather", "small", is_new=True),
    Entry("wq.commands", "small"),
    Entry("wq.arguments", "small", is_new=True),
    Entry("wq.files", "large"),
    Entry("stock_workers.commands", "small"),
    Entry("stock_workers.buffers", "small", is_new=True),
    Entry("stock_workers.large", "large"),
    Entry("status.few", "small"),
    Entry("status.many", "large"),
    Entry("status.tasks", "large"),
    Entry("search", "real job", "ray dask"),
]
_BY_ROW = {entry.row: entry for entry in ENTRIES}


def rows(known: dict[str, Row]) -> list[Row]:
    return [_with_only(known[entry.row], entry.peers.split()) for entry in ENTRIES]


def _with_only(row: Row, peers: list[str]) -> Row:
    return replace(row, systems={name: row.systems[name] for name in (SUBJECT, *peers)}) if peers else row


def line(result: Result) -> str:
    entry, ratio = _BY_ROW[result.row.name], result.ratio
    title, unit, ours, best, *_, others = result.cells()
    shown = "" if ratio is None else f"{show(ratio)}\N{MULTIPLICATION SIGN}"
    shown = f"**{shown}**" if ratio and ratio < 1 else shown
    return f"| {' | '.join([title, entry.size + ', new' * entry.is_new, unit, ours, best, shown, others])} |"


def footer() -> str:
    return (
        f"\n{sum(entry.is_new for entry in ENTRIES)} of the {len(ENTRIES)} inputs are new: nothing was tuned "
        "to them. A ratio in bold is a row in which a peer is faster.\nA row leaves out the peers that were "
        "further behind when it ran with all of them, and TaskVine on calls of 4 MB,\nwhich it does not "
        "finish. `python -m benchmarks ROW` runs one row with every peer."
    )
