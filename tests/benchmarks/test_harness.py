import time
from pathlib import Path

from benchmarks import table
from benchmarks.harness import Row, Trial, all_rows, rate
from benchmarks.report import Result


def result(figures, failed=(), **row):
    systems = dict.fromkeys(["workyard", "dask", "ray"])
    return Result(Row("row", "Row", "unit", systems, {"limit": None}, **row), figures, list(failed))


def test_the_ratio_is_to_the_best_peer_and_never_to_a_reference():
    figures = {"workyard": 8.0, "dask": 2.0, "ray": 4.0, "limit": 100.0}
    assert (result(figures).ratio, result(figures, required_ratio=3).met) == (2, False)
    assert result(figures, lower_is_better=True).ratio == 0.25


def test_there_is_no_verdict_when_a_peer_failed():
    assert result({"workyard": 8.0, "dask": 2.0}, failed=["ray"]).met is None


def test_a_rate_is_not_taken_from_a_short_lucky_batch(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def batch(count):
        clock[0] += count / (10_000 if count < 20 else 1000)

    assert round(rate(Trial("workyard", False, 2, Path()), batch)) == 1000


def test_every_row_loads_and_measures_workyard():
    rows = all_rows()
    assert "calls" in rows
    assert [name for name, row in rows.items() if "workyard" not in row.systems] == []


def test_the_breadth_table_names_real_rows_and_peers_and_a_third_are_new():
    rows = table.rows(all_rows())
    assert all("workyard" in row.systems and len(row.systems) > 1 for row in rows)
    assert 3 * sum(entry.is_new for entry in table.ENTRIES) >= len(rows)


def test_the_breadth_table_shows_a_loss_in_bold():
    row = all_rows()["run.table"]
    assert "| **0.5\N{MULTIPLICATION SIGN}** |" in table.line(Result(row, {"workyard": 1, "parallel": 2}))
    assert "| 2\N{MULTIPLICATION SIGN} |" in table.line(Result(row, {"workyard": 4, "parallel": 2}))
