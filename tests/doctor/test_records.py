"""The two sample records come from real runs, with names and addresses replaced."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import workyard
from workyard.model.errors import BadInput
from workyard.observe.doctor import diagnose_record
from workyard.observe.doctor.saved import read_records
from workyard.observe.doctor.text import report_text

RECORDS = Path(__file__).with_name("records")
PHYTO = json.loads((RECORDS / "phytooracle-7.4.2.json").read_text())
SHADHO = json.loads((RECORDS / "shadho-6.0.0.json").read_text())
HEALTHY = PHYTO | {
    "tasks_failed": 0,
    "time_workers_execute_good": PHYTO["time_workers_execute"],
    "bytes_received": 10**9,
    "workers_lost": 3,
    "tasks_waiting": 0,
    "tasks_on_workers": 2400,
    "tasks_running": 2400,
    "capacity_disk": 10**8,
    "time_send": 10**8,
    "categories": [],
}


def found(record):
    return {each.rule: f"{each.title}\n{each.evidence}" for each in diagnose_record(record).findings}


def test_phytooracle():
    findings = found(PHYTO)

    assert list(findings)[:3] == ["nothing-returned", "lost-workers", "whole-worker"]
    for fact in ("2,493 of 2,493", "42,000 core-hours", "no byte", "wasted, or", "shared filesystem"):
        assert fact in findings["nothing-returned"]
    assert "282 of 378" in findings["lost-workers"]
    assert "25 cores" in findings["whole-worker"]
    assert "capacity_disk overflowed" in findings["overflow"]
    assert not {"transfers", "more-workers", "all-gpus", "application"} & set(findings)


def test_shadho():
    findings = found(SHADHO)

    assert list(findings) == ["failures", "application", "all-gpus", "clocks"]
    assert "17,556 of 17,561" in findings["failures"]
    assert "about 3.2 s, where a success takes about 25 min" in findings["failures"]
    assert findings["application"].startswith("65% ")
    assert "all 4 GPUs" in findings["all-gpus"]


def test_a_healthy_record_gets_a_clean_bill():
    assert found(HEALTHY) == {}
    assert "No problems found." in report_text(diagnose_record(HEALTHY), 100)


@pytest.mark.parametrize(
    ("changes", "rule", "fact"),
    [
        ({"tasks_waiting": 5, "workers_connected": 0}, "no-workers", "5 tasks waiting"),
        ({"tasks_waiting": 5, "workers_able": 0}, "unfit", "5 waiting tasks"),
        ({"tasks_waiting": 250}, "more-workers", "Up to 10 more workers"),
        ({"tasks_waiting": 250, "capacity_tasks": 2000}, "more-workers", "would not help"),
        ({"time_send": 10**11, "bytes_sent": 10**13, "starttime": 1}, "transfers", "9.1 TB went out"),
        ({"tasks_exhausted_attempts": 9, "time_workers_execute_exhaustion": 3 * 10**12}, "exhaustion", "49%"),
        ({"workers-blacklisted": "n1 n2", "workers_blacklisted": 2}, "blocked-hosts", "n1, n2"),
    ],
)
def test_one_fault_draws_one_finding(changes, rule, fact):
    findings = found(HEALTHY | changes)
    assert list(findings) == [rule]
    assert fact in findings[rule]


def test_tasks_that_asked_for_a_whole_worker_are_not_blamed():
    declared = {"category": "default", "tasks_running": 96, "max_cores": "25"}
    assert "whole-worker" not in found(PHYTO | {"categories": [declared]})


def test_old_spellings_are_read_and_what_is_missing_is_said():
    old = {
        "total_tasks_complete": 10,
        "total_tasks_failed": 9,
        "total_workers_joined": 4,
        "total_workers_lost": 3,
    }
    report = diagnose_record(old)

    assert [each.title for each in report.findings] == [
        "9 of 10 finished tasks failed",
        "3 of 4 workers were lost",
    ]
    assert any("cannot show where the manager's time goes" in gap for gap in report.unknowns)


ODD = st.sampled_from([None, 0, -1, 1, 0.5, 2**70, True, "", "x", [], [1], {}, [{}], [{"tasks_failed": "x"}]])


@given(
    st.sampled_from([PHYTO, SHADHO, HEALTHY]),
    st.dictionaries(st.sampled_from(sorted(PHYTO)), ODD, max_size=30),
)
@settings(max_examples=300)
def test_any_values_give_a_report(record, changes):
    assert diagnose_record(record | changes).summary.startswith("Work Queue")


def lines(record, form, number="{}"):
    def text(value):
        return (
            number.format(value) if type(value) is int else value if type(value) is str else json.dumps(value)
        )

    return "".join(form.format(key, text(value)) + "\n" for key, value in record.items())


def table(row, **dialect):
    file = io.StringIO()
    for key, value in SHADHO.items():
        csv.writer(file, **dialect).writerow(row(key, value if type(value) is str else json.dumps(value)))
    return file.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        (RECORDS / "shadho-6.0.0.txt").read_text(),
        "\ufeffMy run, as of Monday\r\n\r\n" + json.dumps([{"type": "node"}, SHADHO], indent=1),
        lines(SHADHO, "{} {}"),
        lines(SHADHO, "{} {}\r\n"),
        lines(SHADHO, "{}\t{}", "{:,}"),
        lines(SHADHO, "{}={};"),
        json.dumps({key: str(value) if type(value) is int else value for key, value in SHADHO.items()}),
        lines(SHADHO, "| {} | {} | a remark |").replace("] | a remark", "]"),
        lines({key.upper(): value for key, value in SHADHO.items()}, "{}: {}"),
        "# A title\n\n| Key | Value |\n|---|---|\n" + lines(SHADHO, "| `{}`   | {} |"),
        lines(SHADHO, "| {1} | {0} |"),
        table(lambda key, value: ["", key, value, ""], delimiter="|", quoting=csv.QUOTE_ALL),
        table(lambda key, value: [value, key], quoting=csv.QUOTE_ALL),
        "row,key,remark,value\n" + table(lambda key, value: [1, key, "checked", value]),
        lines(SHADHO, "{},{}", "{:,}"),
    ],
    ids=[
        *("table", "array", "lines", "spaced", "tabs", "classad", "quoted", "remarks", "upper", "markdown"),
        *("reversed", "all quoted", "reversed csv", "more columns", "commas"),
    ],
)
def test_a_record_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "saved").write_bytes(text.encode())
    assert [diagnose_record(record) for record in read_records(tmp_path / "saved")] == [
        diagnose_record(SHADHO)
    ]


def test_a_file_may_hold_several_records(tmp_path):
    (tmp_path / "saved").write_text(lines(PHYTO, "{} {}") + "\n" + lines(SHADHO, "{} {}"))
    assert read_records(tmp_path / "saved") == [PHYTO, SHADHO]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no count of tasks"),
        (b"key,value\ntasks_done,", "no count of tasks"),
        (b"tasks_done 2.493", "tasks_done is '2.493'"),
        (b"tasks_done 1\ntasks_done 2", "line 2 gives tasks_done a second value"),
        (b'title\n{"tasks_done": 1,\n oops}', "line 3"),
        ("tasks_done 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_unreadable_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "saved").write_bytes(content)
    with pytest.raises(BadInput, match=cause):
        read_records(tmp_path / "saved")


def test_the_command_prints_names_as_text_and_can_check(tmp_path):
    (tmp_path / "saved").write_text(json.dumps(SHADHO | {"project": "\x1b[2Jsearch"}))

    shown = workyard("doctor", "saved")
    assert (shown.returncode, shown.stdout.startswith("\\x1b[2Jsearch: ")) == (0, True)
    checked = workyard("doctor", "saved", "--json", "--check")
    assert (checked.returncode, json.loads(checked.stdout)[0]["healthy"]) == (1, False)
