"""Lists, line files and tables, as people really save them."""

import pytest

TABLE = "name,n,rate\nalpha,1,0.5\nb é,2000,1234.25\n"
FROM_TABLE = ["sim 1 0.5 alpha", "sim 2000 1234.25 'b é'"]


def test_lists_give_their_product_or_are_linked(dry_run):
    assert dry_run("x {2}-{1} {#}", ":::", "a", "b", ":::", "1", "2") == [
        "x 1-a 1",
        "x 2-a 2",
        "x 1-b 3",
        "x 2-b 4",
    ]
    assert dry_run("x", ":::", "a", "b", "::::+", "f", f="1\n2\n") == ["x a 1", "x b 2"]
    assert "2 and 1 values" in dry_run("x", ":::", "a", "b", ":::+", "1")


def test_options_may_follow_a_quoted_command_but_not_hide_among_values(dry_run):
    assert dry_run("x {}", "-f", "f", f="1\n") == ["x 1"]
    assert dry_run("grep", "-f", "f", ":::", "-1") == ["grep -f f -1"]
    assert "--resume comes after :::" in dry_run("x {}", ":::", "a", "--resume")
    assert dry_run("--", "x {}", ":::", "--resume") == ["x --resume"]


@pytest.mark.parametrize(
    "text", ["a\nb c\n", "a\r\nb c", "a\rb c\r", "\ufeffa\n\n  \nb c\n\n", "a \nb c\t\n"]
)
def test_a_line_file_reads_the_same_however_it_was_saved(dry_run, text):
    assert dry_run("-f", "f", "x", f=text) == ["x a", "x 'b c'"]


def test_blanks_that_belong_to_a_file_name_are_kept(dry_run):
    assert dry_run("-f", "f", "x", **{"f": "a \n", "a ": ""}) == ["x 'a '"]
    assert dry_run("-0", "-f", "f", "x", f="b \0c\nd\0") == ["x 'b '", "x 'c", "d'"]


def test_lines_survive_the_borders_between_reads(dry_run):
    values = [f"value-{number}" for number in range(30_000)]
    assert dry_run("-f", "f", "x", f="\r\n".join(values)) == [f"x {value}" for value in values]


def test_a_file_of_commands(dry_run):
    text = "#!/bin/sh\n# note \\\necho $HOME {} | wc\r\n\nsim \\\r\n  --n 1\necho \\\\\n"
    assert dry_run("-f", "f", f=text) == ["echo $HOME {} | wc", "sim   --n 1", "echo \\\\"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [("a\n".encode("utf-16"), "UTF-16"), (b"a\n" + b"x" * 2_000_000, "a line of over")],
    ids=["utf-16", "long"],
)
def test_a_file_that_is_not_lines_is_refused(dry_run, content, cause):
    assert cause in dry_run("-f", "f", "x", f=content)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace(",", "\t"),
        "sep=;\n" + TABLE.replace(",", ";"),
        TABLE.replace(",", " , "),
        "Runs for May, 2024\n,,\n" + TABLE,
        ",Inputs,\n" + TABLE,
        TABLE.replace("\n", ",\n\n") + ",,,\n",
        TABLE.replace("name,n,rate", '"Name","N","RATE"'),
        ",rate,name,n\n0,0.5,alpha,1\n1,1234.25,b é,2000\n",
        TABLE.replace("0.5\n", "0.5\nname,n,rate\n"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(dry_run, text):
    assert dry_run("--table", "t", "sim {n} {rate} {name}", t=text) == FROM_TABLE


def test_cells_may_hold_separators_quotes_and_lines(dry_run):
    text = 'a,b\n"x, ""y""; z","1\n2"\n'
    assert dry_run("--table", "t", "x {a} {b}", t=text) == ["x 'x, \"y\"; z' '1", "2'"]
    assert dry_run("--table", "t", "x {a}", t="a\none; two\nthree\n") == ["x 'one; two'", "x three"]


def test_a_table_without_names_in_the_command_still_has_a_header(dry_run):
    assert dry_run("--table", "t", "x {2}", t="Title\n" + TABLE) == ["x 1", "x 2000"]
    assert dry_run("--table", "t", "x {n} {4}", ":::", "a", t=TABLE) == ["x 1 a", "x 2000 a"]


@pytest.mark.parametrize(
    ("text", "option"),
    [
        ("name;n;rate\nalpha;1;0,5\nb é;2.000;1.234,25\n", ["--commas", "decimal"]),
        ('name,n,rate\nalpha,1,0.5\nb é,"2,000","1,234.25"\n', ["--commas", "thousands"]),
        (TABLE.encode("cp1252"), ["--encoding", "cp1252"]),
        (TABLE.encode("utf-16"), ["--encoding", "utf-16"]),
    ],
)
def test_an_ambiguous_table_names_the_option_that_settles_it(dry_run, text, option):
    words = ["--table", "t", "sim {n} {rate} {name}"]
    assert option[0] in dry_run(*words, t=text)
    assert dry_run(*option, *words) == FROM_TABLE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (b"PK\x03\x04\x14", "workbook"),
        (TABLE + "c,3\n", "line 4 of t has 2 cells under 3"),
        (TABLE + "c, d,3,4\n", "line 4 of t has 4 cells under 3"),
        (TABLE + 'c,3,"4\nd,5,6\n', "line 4"),
        (TABLE + "c,#REF!,1\n", "'#REF!' under 'n'"),
        (TABLE + "Total,2001,1234.75\n", "row of totals"),
        (TABLE.replace("rate\n", "rate\n,steps,1/s\n"), "row of units"),
        ("1,2\n3,4\n", "{n} names no column; there are: 1, 2"),
        ("n,n\n1,2\n", "could be column 1 or 2"),
        ("m,k\n1,2\n", "{n} names no column; there are: m, k"),
    ],
)
def test_a_bad_table_is_refused_before_anything_runs(dry_run, text, cause):
    assert cause in dry_run("--table", "t", "sim {n}", t=text)


def test_a_value_that_cannot_be_made_safe_is_refused_before_anything_runs(dry_run):
    assert "'b; c' of task 2" in dry_run("eval x {}", ":::", "a", "b; c")


def test_two_tasks_may_not_have_the_same_output(dry_run):
    words = ["sort {} > o", ":::", "a/x.txt", "b/x.txt"]
    assert "tasks 1 and 2 would both write x.out" in dry_run("--output", "o={/.}.out", *words)
    assert len(dry_run("--output", "o={.}.out", *words)) == 2


def test_two_tasks_may_not_share_an_output_however_late_they_come(monkeypatch, dry_run):
    monkeypatch.setattr("workyard.run.files.CHECKED_ROWS", 1)
    line = ["--output", "o={.}", "--output", "p={.}", "true", ":::", "a.1", "b.1", "c.1"]
    assert len(dry_run(*line)) == 3
    assert "task 4 and an earlier one would both write b" in dry_run(*line, "b.2")
