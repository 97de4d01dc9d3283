"""Stand-ins for PBS, Grid Engine, LSF and HTCondor, following their manuals. They really run the jobs.

    standin.py STATE SYSTEM PROGRAM ARGUMENT...

Each takes only options that its manual lists. While STATE/paused exists, jobs stay queued.
"""

import getopt
import getpass
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

state, system, program, words = Path(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:]

# How many values each option takes.
OPTIONS = {
    "pbs": {"-V": 0, "-f": 0} | {f"-{letter}": 1 for letter in "AjlmNoqrSW"},
    "sge": {"-V": 0, "-terse": 0, "-notify": 0, "-pe": 2} | {f"-{letter}": 1 for letter in "AbjlNoPqrS"},
    "lsf": {"-rn": 0, "-gpu": 1} | {f"-{letter}": 1 for letter in "JMnoPqRW"},
}


def read_options(script, prefix):
    """PBS and LSF stop at the first command. Grid Engine reads the whole script. The command line wins."""
    given = []
    for line in script.split("\n"):
        if line.startswith(prefix):
            given += shlex.split(line.removeprefix(prefix))
        elif line and not line.startswith("#") and system != "sge":
            break
    given, options = given + words, {}
    while given:
        if (flag := given.pop(0)) not in OPTIONS[system]:
            sys.exit(f"{program}: invalid option {flag}")
        options.setdefault(flag, []).append(" ".join(given.pop(0) for _ in range(OPTIONS[system][flag])))
    if options.get("-q") == ["nowhere"]:
        sys.exit(f"{program}: Unknown queue")
    return options


def next_number():
    with (state / "numbers").open("a") as file:
        file.write(".")
        return 100 + file.tell()


def start(job, name, command, env, log=os.devnull, cwd=None, asked=None):
    pid = None
    if not (state / "paused").exists():
        with open(log, "ab") as out:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out}
            pid = subprocess.Popen(command, env=env, cwd=cwd or state, start_new_session=True, **streams).pid
    (state / f"{job}.draft").write_text(
        json.dumps({"id": str(job), "name": name, "pid": pid, "asked": asked})
    )
    (state / f"{job}.draft").rename(state / f"{job}.job")


def is_over(job):
    try:
        return job["pid"] and ") Z " in Path(f"/proc/{job['pid']}/stat").read_text()
    except OSError:
        return True


def listed():
    jobs = [json.loads(file.read_text()) for file in sorted(state.glob("*.job"))]
    return [job for job in jobs if not is_over(job)]


def submit_script():
    script, number = sys.stdin.read(), next_number()
    options = read_options(script, {"pbs": "#PBS", "sge": "#$", "lsf": "#BSUB"}[system])
    (state / f"{number}.sh").write_text(script)
    variable, value, answer = {
        "pbs": ("PBS_JOBID", f"{number}.pbs01.cluster.test", f"{number}.pbs01.cluster.test"),
        "sge": ("JOB_ID", str(number), number if "-terse" in options else f"Your job {number} was submitted"),
        "lsf": ("LSB_JOBID", str(number), f"Job <{number}> is submitted to default queue <normal>."),
    }[system]
    command = [options.get("-S", [script.split("\n")[0][2:]])[-1], state / f"{number}.sh"]
    log = options["-o"][-1].replace("$JOB_ID", str(number))
    name = options["-J" if system == "lsf" else "-N"][-1]
    start(number, name, command, {**os.environ, variable: value}, log, asked=options)
    if "BSUB_QUIET" not in os.environ:
        print(answer)


def condor_submit():
    """Each job gets an empty directory, the files that were listed, and no environment."""
    assert words == ["-terse", "-"]
    text, cluster = sys.stdin.read(), next_number()
    (state / "last.submit").write_text(text)
    number = int(re.search(r"^queue (\d+)$", text, re.MULTILINE)[1])
    for process in range(number):
        expanded = text.replace("$(ClusterId)", str(cluster)).replace("$(ProcId)", str(process))
        given = dict(re.findall(r"^(\S+) = (.*)$", expanded, re.MULTILINE))
        (scratch := state / f"dir_{cluster}_{process}").mkdir()
        for file in filter(None, [given["executable"], *given.get("transfer_input_files", "").split(", ")]):
            for each in Path(file).iterdir() if file.endswith("/") else [file]:
                shutil.copy(each, scratch)
        command = [scratch / Path(given["executable"]).name, *given["arguments"].split()]
        env = {"_CONDOR_SCRATCH_DIR": str(scratch), "WORKYARD_NODE_CACHE": str(state)}
        log = Path(given["initialdir"], given["error"])
        start(
            f"{cluster}.{process}", json.loads(given["+WorkyardFactory"]), command, env, log, scratch, given
        )
    print(f"{cluster}.0 - {cluster}.{number - 1}")


def constrained():
    name = re.fullmatch(r'WorkyardFactory == "(\w+)"', words[words.index("-constraint") + 1])[1]
    return [job for job in listed() if job["name"] == name]


def condor_q():
    assert words[2:4] == ["-json", "-attributes"]
    held = {"JobStatus": 5, "HoldReason": "Transfer input files failure"} if (state / "held").exists() else {}
    ads = [
        dict(zip(("ClusterId", "ProcId"), map(int, job["id"].split(".")), strict=True))
        | {"JobStatus": 2 if job["pid"] else 1}
        | held
        for job in constrained()
    ]
    if ads:
        print(json.dumps(ads))


def qstat_pbs():
    assert dict(getopt.getopt(words, "wsu:")[0]) == {"-w": "", "-s": "", "-u": getpass.getuser()}
    if jobs := listed():
        print(
            "\npbs01:\nJob ID  Username  Queue  Jobname  SessID  NDS  TSK  Memory Time  S Time\n------ -----"
        )
    for job in jobs:
        ending = f"{job['pid']:8} 1 4 -- 04:00 R 00:01" if job["pid"] else "  -- 1 4 -- 04:00 Q  -- "
        print(
            f"{job['id'] + '.pbs01.cluster.test':30} {getpass.getuser():15} workq {job['name']:15} {ending}"
        )
        verdict = "Can Never Run" if (state / "held").exists() else "Not Running"
        print("   Job run at Mon Jan 04" if job["pid"] else f"   {verdict}: Insufficient amount of resource")


def qstat_sge():
    assert words == ["-xml", "-u", getpass.getuser()]
    parts = {True: "", False: ""}
    for job in listed():
        code = "r" if job["pid"] else "Eqw" if (state / "held").exists() else "qw"
        parts[bool(job["pid"])] += (
            f"<job_list><JB_job_number>{job['id']}</JB_job_number><JB_name>{job['name']}</JB_name>"
            f"<state>{code}</state></job_list>"
        )
    print(f"<job_info><queue_info>{parts[True]}</queue_info><job_info>{parts[False]}</job_info></job_info>")


def bjobs():
    assert words[:2] == ["-noheader", "-o"]
    *fields, delimiter = shlex.split(words[2])
    for job in listed() or sys.exit("No unfinished job found"):
        stat, reason = ("RUN", "-") if job["pid"] else ("PEND", "Job slot limit reached;")
        row = {"jobid": job["id"], "job_name": job["name"], "stat": stat, "pend_reason": reason}
        print(delimiter.removeprefix("delimiter=").join(row[field] for field in fields))


def delete():
    by_constraint = "-constraint" in words
    jobs = constrained() if by_constraint else [job for job in listed() if job["id"] in words]
    for job in jobs:
        (state / f"{job['id']}.job").unlink()
        if job["pid"]:
            os.kill(job["pid"], signal.SIGTERM)
    if by_constraint and not jobs:
        sys.exit(f"Couldn't find/remove all jobs matching constraint ({words[1]})")
    if not by_constraint and len(jobs) < len(words):
        missing = {
            "pbs": "Unknown Job Id",
            "sge": "denied: job does not exist",
            "lsf": "No matching job found",
        }
        print(missing.get(system, "Job not found"), file=sys.stdout if system == "sge" else sys.stderr)
        sys.exit(1)


if (state / "down").exists():
    sys.exit(f"{program}: cannot connect to server")
{
    "qsub": submit_script,
    "bsub": submit_script,
    "qstat": qstat_pbs if system == "pbs" else qstat_sge,
    "bjobs": bjobs,
    "condor_submit": condor_submit,
    "condor_q": condor_q,
}.get(program, delete)()
