import pytest

from workyard.model.errors import BadInput, printable
from workyard.model.settings import check_name
from workyard.model.task import parse_id, show_id
from workyard.model.units import parse_duration_s, parse_size_mb, parse_wall_time_s


@pytest.mark.parametrize(
    ("text", "mb"), [(512, 512), ("512", 512), ("8GB", 8192), (" 1.5 g ", 1536), ("2GiB", 2048), ("1kb", 1)]
)
def test_sizes_as_people_type_them(text, mb):
    assert parse_size_mb(text) == mb


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(90, 90), ("90", 90), ("2h", 7200), ("1h 30min", 5400), ("04:00:00", 14400), ("1-12:00:00", 129600)],
)
def test_times_as_people_type_them(text, seconds):
    assert parse_duration_s(text) == seconds


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90:30", 5430), ("4:00:00", 14400), ("1-12", 129600), ("1-12:30", 131400), ("0-0:01:05", 65)],
)
def test_wall_times_as_slurm_spells_them(text, seconds):
    assert parse_wall_time_s(text) == seconds


@pytest.mark.parametrize("parse", [parse_size_mb, parse_duration_s])
@pytest.mark.parametrize(
    "value", ["", "lots", "-1", -1, "1,5", "8 parsecs", "4:00", float("nan"), True, None, 1e300]
)
def test_anything_else_is_refused_by_name(parse, value):
    with pytest.raises(BadInput, match="memory"):
        parse(value, "memory")


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "host:9123", "-x", "a b", "x" * 101, "a\n"])
def test_a_name_that_is_no_plain_file_name_is_refused(name):
    with pytest.raises(BadInput):
        check_name(name)


@pytest.mark.parametrize("text", ["17", "2.17"])
def test_task_ids_read_back(text):
    assert show_id(parse_id(text)) == text


def test_terminal_escapes_are_spelled_out():
    assert printable("a\x1b[2Jb\n\tc\udcff") == "a\\x1b[2Jb\n\tc\\udcff"
