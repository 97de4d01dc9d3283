"""Jobs for `workyard run` and `workyard flow` as users write them, each timed from start to exit."""

import csv
import json
import os
import random
import subprocess
import tempfile
from pathlib import Path

from benchmarks.harness import SUBJECT, WORKYARD, expect, timed
from benchmarks.rows import flow
from benchmarks.rows.breadth import parallel, prose, run_row, warm_up

_JX = """{
  "define": {"SAMPLES": range(%d)},
  "categories": {"default": {"resources": {"cores": 1}}},
  "rules": [
    {"command": format("grep -F -w %%d genome | cut -c1-2000 > hits%%d", n + 16, n),
     "inputs": ["genome"], "outputs": [format("hits%%d", n)]} for n in SAMPLES,
    {"command": format("wc -l < hits%%d > count%%d", n, n),
     "inputs": [format("hits%%d", n)], "outputs": [format("count%%d", n)]} for n in SAMPLES,
    {"command": "cat count* > summary", "inputs": [format("count%%d", n) for n in SAMPLES],
     "outputs": ["summary"]}
  ]
}"""


def table(trial):
    size = 200 if trial.quick else 1500
    with open("params.csv", "w", newline="") as file:
        rows = [(f"case {n}", n % 7, 0.25 * n) for n in range(size)]
        csv.writer(file, lineterminator="\n").writerows([("name", "order", "load"), *rows])
    os.mkdir("out")
    template = "printf '%s %s\\n' {order} {load} > out/{name}.txt"
    ours = [*WORKYARD, "run", "--table", "params.csv", template]
    theirs = [*parallel(trial), "--colsep", ",", "--header", ":", template, "::::", "params.csv"]
    warm_up(trial)
    elapsed = timed(lambda: subprocess.run(ours if trial.system == SUBJECT else theirs, check=True))
    expect([Path(f"out/{name}.txt").read_text() for name, _, _ in rows], [f"{a} {b}\n" for _, a, b in rows])
    return size / elapsed


def search_logs(trial):
    """File names come on the standard input, and each command prints about 100 KB, which stays in order."""
    words = prose(60_000).split()
    lines = [
        f"{'WARN' if n % 4 == 0 else 'INFO'} {' '.join(words[10 * n : 10 * n + 10])}\n" for n in range(6000)
    ]
    names = [f"node {n}.log" for n in range(100 if trial.quick else 600)]
    Path("log").write_text("".join(lines))
    for name in names:
        Path(name).hardlink_to("log")
    command = [*([*WORKYARD, "run"] if trial.system == SUBJECT else parallel(trial)), "-k", "grep -H WARN {}"]
    if trial.system == "xargs":
        command = ["xargs", f"-P{trial.cores}", "-I{}", "grep", "-H", "WARN", "{}"]
    warm_up(trial)
    printed = []
    elapsed = timed(lambda: printed.append(subprocess.check_output(command, input="\n".join(names).encode())))
    wanted = "".join(f"{name}:{line}" for name in names for line in lines[::4]).encode()
    # xargs keeps no order, even within a line.
    expect(len(printed[0]) == len(wanted) if trial.system == "xargs" else printed[0] == wanted, True)
    return len(names) / elapsed


def column_sums(trial):
    """Each command sums a column of one 20 KB file into another file, with the names made by `{.}`."""
    names = [f"run{n}.tsv" for n in range(100 if trial.quick else 1000)]
    for n, name in enumerate(names):
        Path(name).write_text("".join(f"step{step}\t{n + step}\n" for step in range(1500)))
    template = "awk '{ total += $2 } END { print total }' {} > {.}.sum"
    command = [*([*WORKYARD, "run"] if trial.system == SUBJECT else parallel(trial)), template, ":::", *names]
    warm_up(trial)
    elapsed = timed(lambda: subprocess.run(command, check=True))
    sums = [int(Path(name).with_suffix(".sum").read_text()) for name in names]
    expect(sums, [1500 * n + sum(range(1500)) for n in range(len(names))])
    return len(names) / elapsed


def scatter_gather(trial):
    """Each of 40 samples is split into 20 parts, which are sorted and then merged."""
    draw, samples, rules = random.Random(7), 5 if trial.quick else 40, []
    flow.warm_up(flow.with_worker, trial)
    os.chdir(tempfile.mkdtemp())
    for sample in (f"s{n}" for n in range(samples)):
        Path(sample).write_text("".join(f"{draw.randrange(10**6)}\n" for _ in range(2000)))
        parts = [f"{sample}.{n:02}" for n in range(20)]
        ordered = " ".join(f"{part}.sorted" for part in parts)
        rules.append((" ".join(parts), sample, f"split -d -l 100 {sample} {sample}."))
        rules += [(f"{part}.sorted", part, f"sort -n {part} > {part}.sorted") for part in parts]
        rules.append((f"{sample}.all", ordered, f"sort -n -m {ordered} > {sample}.all"))
    Path("w.mf").write_text(
        "CORES=1\n" + "".join(f"{made}: {used}\n\t{line}\n" for made, used, line in rules)
    )
    elapsed = flow.time_rules(rules, flow.with_worker, trial, ["w.mf"])
    expect(Path("s0.all").read_text().split(), sorted(Path("s0").read_text().split(), key=int))
    return len(rules) / elapsed


def random_workflow(trial):
    draw, size, rules = random.Random(5), 300 if trial.quick else 2000, []
    for n in range(size):
        inputs = [f"r{at}" for at in draw.sample(range(n), min(n, draw.randint(0, 3)))]
        command = f"cksum {' '.join(inputs)} > r{n}" if inputs else f"echo {n} > r{n}"
        rules.append({"command": command, "inputs": inputs, "outputs": [f"r{n}"], "resources": {"cores": 1}})
    flow.warm_up(flow.locally, trial)
    os.chdir(tempfile.mkdtemp())
    Path("w.json").write_text(json.dumps({"rules": rules}))
    plain = [(rule["outputs"][0], " ".join(rule["inputs"]), rule["command"]) for rule in rules]
    elapsed = flow.time_rules(plain, flow.locally, trial, ["--json", "w.json"])
    lines = [Path(rule["outputs"][0]).read_text().count("\n") for rule in rules]
    expect(lines, [len(rule["inputs"]) or 1 for rule in rules])
    return size / elapsed


def jx_pipeline(trial):
    """Each sample is looked for in one 2 MB file and counted, and a last rule gathers the counts."""
    draw, samples = random.Random(6), 50 if trial.quick else 400
    marks = [draw.randrange(16, 16 + samples) for _ in range(20_000)]
    flow.warm_up(flow.with_worker, trial)
    os.chdir(tempfile.mkdtemp())
    Path("genome").write_text("".join(f"{mark} {''.join(draw.choices('ACGT', k=95))}\n" for mark in marks))
    Path("w.jx").write_text(_JX % samples)
    counts = " ".join(f"count{n}" for n in range(samples))
    rules = [
        *((f"hits{n}", "", f"grep -F -w {n + 16} genome | cut -c1-2000 > hits{n}") for n in range(samples)),
        *((f"count{n}", f"hits{n}", f"wc -l < hits{n} > count{n}") for n in range(samples)),
        ("summary", counts, f"cat {counts} > summary"),
    ]
    elapsed = flow.time_rules(rules, flow.with_worker, trial, ["--jx", "w.jx"])
    expect(sum(map(int, Path("summary").read_text().split())), len(marks))
    return len(rules) / elapsed


ROWS = [
    run_row("run.table", "`run`, the rows of a CSV file", table, with_xargs=False),
    run_row("run.logs", "`run`, 100 KB from each `grep`, in order", search_logs),
    run_row("run.sums", "`run`, `awk` on 20 KB files", column_sums, with_xargs=False),
    flow.row("flow_gather", "Workflow that splits, sorts and merges, on a worker", scatter_gather),
    flow.row("flow_random", "Workflow of 2,000 rules, a random graph, local", random_workflow),
    flow.row("flow_jx", "Workflow in JX over a 2 MB input, on a worker", jx_pipeline),
]
