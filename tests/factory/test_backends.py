"""Each back end on its own. A wrapper stands in for the worker, and records how it was started."""

import base64
import json
import os
import re
import socket
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.factory.clusters import output, program
from tests.harness import is_alive, until
from workyard.factory.backends.base import BatchError, Status
from workyard.factory.script import Launch
from workyard.factory.sizes import JobShape
from workyard.model.resources import Resources

TICKET = "workyard-ticket-1:c2VjcmV0"
LAUNCH = Launch.by_ticket("scan", TICKET)
SMALL = JobShape(Resources(cores=1), 600)
LARGE = JobShape(Resources(cores=4, memory_mb=8000, gpus=2), 5400)
AWKWARD = 'it\'s $(touch pwned) `touch pwned` "%j" \\ é\n#$ -q nowhere\n#PBS -q nowhere\nEND_OF_SECRET'
STOOD_IN = ["pbs", "sge", "lsf", "condor"]


@pytest.fixture
def recorder(tmp_path):
    (tmp_path / "started").mkdir()
    script = tmp_path / "recorder"
    script.write_text(
        f"""#!/bin/sh
case "$*" in *--job=*) ;; *) exit 0 ;; esac
printf '%s\\0' "$$" "$NOTE" "$(cat)" "$PATH" "$@" >{tmp_path}/draft.$$
mv {tmp_path}/draft.$$ {tmp_path}/started/$$
echo "the worker speaks" >&2
exec sleep 300
"""
    )
    script.chmod(0o755)
    return script


def started(number):
    until(lambda: len(os.listdir("started")) == number)
    records = [file.read_text().split("\0")[:-1] for file in Path("started").iterdir()]
    return [dict(zip(("pid", "note", "stdin", "path"), r, strict=False), argv=r[4:]) for r in records]


@pytest.mark.parametrize("on", ["slurm", "local", "ssh", *STOOD_IN])
def test_a_job_runs_is_adopted_and_is_cancelled_alone(on, backend, recorder, prepare):
    settings = {
        "wrapper": [recorder],
        "env": {"NOTE": AWKWARD},
        "features": [AWKWARD],
        **prepare(on),
    }
    ours, theirs = backend(on, **settings), backend(on, **settings)
    assert ours.query() == {}
    try:
        [job] = ours.submit(SMALL, 1, LAUNCH)
        [worker] = started(1)
        [other] = theirs.submit(SMALL, 1, LAUNCH)
        started(2)

        assert (worker["note"], worker["stdin"]) == (AWKWARD, TICKET)
        assert {f"--job={job}", f"--factory={ours.name}", f"--feature={AWKWARD}"} <= set(worker["argv"])
        assert TICKET not in "".join(worker["argv"])
        assert not list(Path().rglob("pwned"))
        until(lambda: "the worker speaks" in ours.log(job))

        restarted = backend(on, name=ours.name, **settings)
        assert restarted.query() == {job: Status("running")}
        restarted.cancel_all([])
        until(lambda: not is_alive(int(worker["pid"])) and ours.query() == {})
        assert theirs.query() == {other: Status("running")}
        ours.cancel([job])  # one that has ended already is no error
    finally:
        ours.cancel_all([])
        theirs.cancel_all([])


@pytest.mark.parametrize(
    ("on", "reason", "asked"),
    [
        ("pbs", "Not Running: Insufficient amount of resource", {"-A": ["lab"], "-q": ["gpu"]}),
        ("pbs", None, {"-l": ["select=1:ncpus=4:mem=8000mb:ngpus=2", "walltime=01:30:00"]}),
        ("sge", "", {"-pe": ["smp 4"], "-l": ["mem_free=2000M", "gpu=2", "h_rt=01:30:00"], "-A": ["lab"]}),
        ("lsf", "Job slot limit reached", {"-n": ["4"], "-W": ["90"], "-M": ["8000MB"], "-P": ["lab"]}),
        ("lsf", None, {"-gpu": ["num=2:j_exclusive=yes"]}),
    ],
)
def test_a_queued_job_has_its_request_and_its_reason(on, reason, asked, backend, standin):
    (state := standin(on)).joinpath("paused").touch()
    system = backend(on, account="lab", partition="gpu")
    [job] = system.submit(LARGE, 1, LAUNCH)
    assert asked.items() <= json.loads((state / f"{job}.job").read_text())["asked"].items()
    assert reason is None or system.query() == {job: Status("queued", reason)}


@pytest.mark.parametrize("on", STOOD_IN)
def test_a_failed_query_is_not_an_empty_answer(on, backend, standin):
    standin(on).joinpath("down").touch()
    with pytest.raises(BatchError, match="cannot connect to server"):
        backend(on).query()


@pytest.mark.parametrize(
    ("on", "reason"), [("condor", "Transfer input files failure"), ("sge", "Eqw"), ("pbs", "Can Never Run")]
)
def test_a_job_that_will_never_start_has_failed(on, reason, backend, standin):
    state = standin(on)
    (state / "paused").touch(), (state / "held").touch()
    system = backend(on)
    [job] = system.submit(SMALL, 1, LAUNCH)
    status = system.query()[job]
    assert status.state == "failed" and reason in status.reason


@pytest.mark.parametrize(
    ("on", "directive", "ours"),
    [("pbs", "-lncpus=32", "select="), ("sge", "-pe mpi 32", "-pe smp"), ("lsf", "-n 32", "-n 4")],
)
def test_a_directive_that_sizes_the_job_replaces_ours_and_the_worker_measures(on, directive, ours, backend):
    assert all(text in backend(on).describe(LARGE, 1, LAUNCH) for text in (ours, "--cores=4"))
    script = backend(on, directives=[directive]).describe(LARGE, 1, LAUNCH)
    assert directive in script and ours not in script and "--cores" not in script


@pytest.mark.parametrize(
    ("on", "directive", "told", "measured"),
    [
        ("slurm", "--gres=gpu:a100:1", "--memory=8000", "--gpus"),
        ("condor", "Request_GPUs = 1", "--cores=4", "--gpus"),
        ("sge", "-pe mpi 32", "--gpus=2", "--cores"),
        ("kubernetes", '{"container": {"resources": {"limits": {"cpu": "1"}}}}', "--gpus=2", "--cores"),
    ],
)
def test_the_worker_measures_only_what_a_directive_changed(on, directive, told, measured, backend):
    system = backend(on, directives=[directive], image="x" if on == "kubernetes" else None)
    script = system.describe(LARGE, 1, LAUNCH)
    assert told in script and measured not in script


@pytest.mark.parametrize("on", ["pbs", "sge", "lsf"])
def test_a_job_does_not_inherit_the_gpus_of_its_factory(on, backend, standin, monkeypatch):
    standin(on)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    system = backend(on, setup=["echo gpus=$CUDA_VISIBLE_DEVICES.; exit"])
    [job] = system.submit(SMALL, 1, LAUNCH)
    assert until(lambda: system.log(job)) == "gpus=."


def test_jobs_are_looked_for_where_they_were_sent(backend, monkeypatch):
    assert backend("pbs", partition="long@other").environment()["PBS_DEFAULT"] == "other"
    monkeypatch.setenv("SBATCH_CLUSTERS", "usual")
    assert backend("slurm").environment()["SLURM_CLUSTERS"] == "usual"
    env = backend("slurm", directives=["-M other"]).environment()
    assert env["SLURM_CLUSTERS"] == env["SBATCH_CLUSTERS"] == "other"


@pytest.mark.parametrize(
    ("listed", "state"),
    [
        ("CONFIGURING|None", "queued"),
        ("PENDING|QOSMaxGRESPerUser", "queued"),
        ("PENDING|QOSMinGRES", "failed"),
        ("PENDING|AssocMaxMemPerNode", "failed"),
        ("PENDING|Job's account not permitted to use this partition (gpu allows a not b)", "failed"),
        ("SPECIAL_EXIT|JobHeldUser", "failed"),
        ("SUSPENDED|None", "running"),
    ],
)
def test_slurm_s_rarer_states_are_understood(listed, state, backend, monkeypatch):
    monkeypatch.setattr(
        system := backend("slurm"), "call", lambda argv: f"7_0|{listed.replace('|', '|a|')}\n"
    )
    assert system.query()["7_0"].state == state


def test_another_generic_resource_does_not_cost_a_slurm_job_its_gpus(slurm, backend):
    backend("slurm", partition="closed", directives=["--gres=scratch:1"]).submit(LARGE, 1, LAUNCH)
    assert slurm.jobs("%b") == ["gres:scratch:1,gres:gpu:2"]


def test_real_grid_engine_runs_lists_and_cancels_jobs(gridengine, backend, recorder):
    system = backend("sge", wrapper=[recorder], env={"NOTE": AWKWARD}, account="lab", partition="all.q")
    system.block(["laptop", "n1.lab.test"])
    [job] = system.submit(JobShape(Resources(4, memory_mb=400), 600), 1, LAUNCH)
    [worker] = started(1)
    assert (worker["note"], worker["stdin"], f"--job={job}" in worker["argv"]) == (AWKWARD, TICKET, True)
    until(lambda: "the worker speaks" in system.log(job))

    system.block(["localhost"])
    [excluded] = system.submit(SMALL, 1, LAUNCH)
    [broken] = backend("sge", name=system.name, directives=["-wd /nowhere"]).submit(SMALL, 1, LAUNCH)
    until(lambda: system.query()[broken].state == "failed")
    assert "/nowhere" in system.query()[broken].reason
    assert [system.query()[each].state for each in (job, excluded)] == ["running", "queued"]
    system.cancel_all([])
    until(lambda: not is_alive(int(worker["pid"])) and system.query() == {})
    system.cancel([excluded])


def test_lsf_gives_an_id_to_a_user_who_has_silenced_bsub(backend, standin, monkeypatch):
    standin("lsf").joinpath("paused").touch()
    monkeypatch.setenv("BSUB_QUIET", "1")
    assert backend("lsf").submit(SMALL, 1, LAUNCH) == ["101"]


@pytest.mark.parametrize(
    ("on", "line"),
    [("sge", "#$ -l h=!(n1|n2.lab.test)"), ("lsf", """#BSUB -R "select[hname!='n1' && hname!='n2']\"""")],
)
def test_blocked_hosts_with_plain_names_are_excluded(on, line, backend):
    (system := backend(on)).block(["n2.lab.test", "n1", AWKWARD])
    assert line in system.describe(SMALL, 1, LAUNCH).splitlines()


def test_slurm_excludes_the_blocked_hosts_that_are_its_nodes(slurm, backend):
    node = socket.gethostname().split(".")[0]
    system = backend("slurm", partition="closed")
    system.block(["laptop"])
    assert system.submit(SMALL, 1, LAUNCH)
    system.block(["laptop", f"{node}.lab.test"])
    assert system.command(SMALL, 1)[-1] == f"--exclude={node}"
    with pytest.raises(BatchError, match="node configuration is not available"):  # it is the only one
        system.submit(SMALL, 1, LAUNCH)
    (system := backend("slurm", directives=['--exclude="old[1-3]"'])).block([node])
    assert system.command(SMALL, 1)[-1] == f"--exclude=old[1-3],{node}"


def test_what_the_user_gave_beats_the_defaults_in_their_environment(slurm, backend, monkeypatch):
    for name, value in {"ACCOUNT": "other", "PARTITION": "standard", "TIMELIMIT": "1"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    backend("slurm", partition="closed", account="lab").submit(SMALL, 1, LAUNCH)
    backend("slurm", partition="closed").submit(SMALL, 1, LAUNCH)
    assert sorted(slurm.jobs("%a %P %l")) == ["lab closed 10:00", "other closed 10:00"]


def test_slurm_grants_what_was_asked_in_one_array(slurm, backend):
    system = backend("slurm", partition="closed", account="lab", directives=["#SBATCH --comment=hello"])
    jobs = system.submit(LARGE, 3, LAUNCH)
    assert len({job.split("_")[0] for job in jobs}) == 1
    assert set(slurm.jobs("%c %m %b %l %a %k")) == {"4 8000M gres:gpu:2 1:30:00 lab hello"}
    until(lambda: system.query() == dict.fromkeys(jobs, Status("queued", "PartitionDown")))
    system.cancel(jobs[1:])
    assert list(system.query()) == jobs[:1]


@pytest.mark.parametrize("asked", [JobShape(Resources(64), 600), JobShape(Resources(1), 9000)])
def test_a_job_that_slurm_accepts_but_can_never_start_has_failed(asked, slurm, backend):
    system = backend("slurm")
    [job] = system.submit(asked, 1, LAUNCH)
    until(lambda: system.query()[job].state == "failed")
    assert "for ever: Partition" in system.query()[job].reason


def test_slurm_says_what_its_partition_can_grant(slurm, backend):
    site = backend("slurm").site()
    assert [(node.cores, node.memory_mb, node.gpus) for node in site.nodes] == [(8, 16000, 2)]
    assert site.time_s == 7200


def test_slurm_refusal_carries_its_own_words(slurm, backend):
    with pytest.raises(BatchError, match="invalid partition specified: nowhere"):
        backend("slurm", partition="nowhere").submit(SMALL, 1, LAUNCH)


def test_slurm_jobs_do_not_inherit_the_grant_of_the_job_that_submits_them(slurm, backend, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "77")
    monkeypatch.setenv("SQUEUE_STATES", "FAILED")
    system = backend("slurm", setup=["echo memory=$SLURM_MEM_PER_NODE.; sleep 300"])
    [job] = system.submit(SMALL, 1, LAUNCH)
    assert until(lambda: system.log(job)) == "memory=."
    assert job in system.query()


def test_the_worker_is_told_the_time_that_is_left_after_set_up(slurm, backend, recorder):
    backend("slurm", wrapper=[recorder], setup=["sleep 2"]).submit(SMALL, 1, LAUNCH)
    [seconds] = re.findall(r"--wall-time=(\d+)", " ".join(started(1)[0]["argv"]))
    assert 500 < int(seconds) <= 568


def test_ssh_tries_the_next_host_after_one_that_is_down(sshd, backend, recorder):
    system = backend("ssh", hosts="dead one", directives=sshd, wrapper=[recorder])
    [first] = system.submit(SMALL, 1, LAUNCH)
    until(lambda: not system.query())
    assert "Connection refused" in system.log(first)
    [second] = system.submit(SMALL, 1, LAUNCH)
    assert second.startswith("one~") and started(1)
    system.cancel_all([])


@pytest.mark.parametrize("on", ["local", "ssh", "condor"])
def test_a_packed_environment_is_unpacked_once_for_each_node(on, backend, recorder, prepare, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").write_text(f"#!/bin/sh\necho unpacked >>{tmp_path}/count\n")
    (tmp_path / "bin/python").chmod(0o755)
    (tmp_path / "bin/conda-unpack").touch()
    with tarfile.open("my env, packed.tar.gz", "w:gz") as archive:
        archive.add("bin")
    system = backend(on, wrapper=[recorder], environment="my env, packed.tar.gz", **prepare(on))
    try:
        system.submit(SMALL, 1, LAUNCH), system.submit(SMALL, 1, LAUNCH)
        [first] = {worker["path"].split(":")[0] for worker in started(2)}
        assert Path(first, "conda-unpack").exists()
        assert (tmp_path / "count").read_text() == "unpacked\n"
    finally:
        system.cancel_all([])


def test_a_node_cache_that_is_a_link_is_not_trusted(backend, node_cache, tmp_path):
    (node_cache / f"workyard-cache-{os.getuid()}").symlink_to(tmp_path)
    Path("packed.tar").touch()
    system = backend("local", environment="packed.tar")
    [job] = system.submit(SMALL, 1, LAUNCH)
    until(lambda: not system.query())
    assert "is not a directory of yours" in system.log(job)


def test_the_real_htcondor_programs_understand_what_they_are_given(backend, standin, tmp_path):
    real = program("condor_submit", "WORKYARD_TEST_HTCONDOR")
    (state := standin("condor")).joinpath("paused").touch()
    system = backend("condor", account="lab", directives=['requirements = OpSysAndVer == "AlmaLinux9"'])
    (tmp_path / "worker").touch()
    system.worker_file = tmp_path / "worker"
    system.block(["bad.lab.test"])
    system.submit(LARGE, 2, LAUNCH)

    env = {**os.environ, "CONDOR_CONFIG": "ONLY_ENV", "_CONDOR_ARCH": "X86_64", "_CONDOR_OPSYS": "LINUX"}
    env["_CONDOR_NETWORK_INTERFACE"] = "127.0.0.1"
    command = [real, "-dry-run", "ad", state / "last.submit"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    ad = Path("ad").read_text()
    for line in ("RequestCpus=4", "RequestMemory=8000", "RequestGPUs=2", f'WorkyardFactory="{system.name}"'):
        assert line in ad.splitlines()
    assert f'TransferInput="{tmp_path}/worker"' in ad and "AlmaLinux9" in ad and TICKET not in ad
    [ours] = re.findall(r'\(OpSysAndVer == "AlmaLinux9"\) && +(! ?regexp\(.*?"i"\))', ad)
    Path("machines").write_text(
        "".join(
            f'MyType = "Machine"\nName = "{name}"\nMachine = "{name}"\n\n'
            for name in ("bad", "BAD.lab.test", "bad2")
        )
    )
    matching = ["-ads", "machines", "-constraint", ours.replace("TARGET.", ""), "-af", "Machine"]
    assert output(Path(real).with_name("condor_status"), *matching, env=env) == "bad2"

    # The real condor_q, reading the jobs from a file in place of a scheduler.
    mark = f'WorkyardFactory = "{system.name}"\nClusterId = 7\n'
    held = 'JobStatus = 5\nHoldReason = "no such file"'
    jobs = [f"{mark}ProcId = 0\nJobStatus = 1", f"{mark}ProcId = 1\n{held}", "ClusterId = 8\nJobStatus = 2"]
    Path("jobs").write_text("\n\n".join(jobs) + "\n")
    condor_q = Path(real).with_name("condor_q")
    system.call = lambda argv: output(condor_q, "-jobads", "jobs", *argv[1:], env=env)
    assert system.query() == {
        "7.0": Status("queued"),
        "7.1": Status("failed", "HTCondor held it: no such file"),
    }
    Path("jobs").write_text(jobs[2] + "\n")
    assert system.query() == {}
    assert all(file.stat().st_mode & 0o077 == 0 for file in system.directory.glob("job-*"))


def test_kubernetes_takes_the_jobs_and_keeps_the_ticket_in_a_secret(kubernetes, backend):
    extra = '{"nodeSelector": {"pool": "batch"}, "container": {"env": [{"name": "A", "value": "b"}]}}'
    ours, theirs = (backend("kubernetes", image="lab/workyard:1", directives=[extra]) for _ in range(2))
    jobs, [other] = ours.submit(LARGE, 2, LAUNCH), theirs.submit(SMALL, 1, LAUNCH)
    jobs += ours.submit(LARGE, 1, LAUNCH)
    assert {job: status.state for job, status in ours.query().items()} == dict.fromkeys(jobs, "queued")

    stored = kubernetes("get", "job", jobs[0], "--output=json")
    template = json.loads(stored)["spec"]["template"]
    pod = template["spec"]
    assert pod["containers"][0]["resources"]["limits"] == {
        "cpu": "4",
        "memory": "8000Mi",
        "nvidia.com/gpu": "2",
    }
    assert (pod["nodeSelector"], len(pod["containers"][0]["env"])) == ({"pool": "batch"}, 2)
    secret = json.loads(
        kubernetes("get", "secret", pod["volumes"][0]["secret"]["secretName"], "--output=json")
    )
    assert TICKET in base64.b64decode(secret["data"]["job.sh"]).decode()
    assert TICKET not in stored and "annotations" not in secret["metadata"]

    # Play the parts of the Job controller and the scheduler.
    template["metadata"]["name"] = "pod"
    kubernetes("create", "--filename=-", input=json.dumps({"apiVersion": "v1", "kind": "Pod", **template}))
    full = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": "Insufficient cpu",
    }
    patch = json.dumps({"status": {"conditions": [full]}})
    kubernetes("patch", "pod", "pod", "--subresource=status", f"--patch={patch}")
    assert ours.query()[jobs[0]] == Status("queued", "Unschedulable: Insufficient cpu")

    evicted = {"phase": "Failed", "reason": "Evicted", "message": "over its ephemeral-storage"}
    kubernetes("patch", "pod", "pod", "--subresource=status", f"--patch={json.dumps({'status': evicted})}")
    kubernetes("patch", "job", jobs[0], "--subresource=status", '--patch={"status": {"failed": 1}}')
    assert ours.query()[jobs[0]] == Status("failed", "Evicted: over its ephemeral-storage")

    with pytest.raises(BatchError, match="nodeSelector"):
        backend("kubernetes", image="x", directives=['{"nodeSelector": 3}']).submit(SMALL, 1, LAUNCH)
    ours.cancel(jobs[:1])
    assert set(ours.query()) == set(jobs[1:])
    ours.cancel_all([])
    assert ours.name not in kubernetes("get", "jobs,secrets", "--output=name")
    assert list(theirs.query()) == [other]


@pytest.mark.parametrize(
    ("on", "directive", "lines"),
    [
        ("pbs", "-l ngpus=1", ["-l select=1:ncpus=4:mem=8000mb:ngpus=1"]),
        (
            "pbs",
            "-lmpiprocs=4,place=excl",
            ["-l select=1:ncpus=4:mem=8000mb:ngpus=2:mpiprocs=4", "-l place=excl"],
        ),
        ("lsf", '-R "span[ptile=4]"', ['-R "rusage[mem=8000MB/host]"', '-R "span[ptile=4]"']),
        ("lsf", '-R "rusage[tmp=1:mem=9]"', ['-R "span[hosts=1]"', '-R "rusage[tmp=1:mem=9]"']),
    ],
)
def test_a_directive_is_not_written_beside_one_that_the_system_would_refuse_it_with(
    on, directive, lines, backend
):
    script = backend(on, directives=[directive]).describe(LARGE, 1, LAUNCH)
    assert re.findall(r"^#\w+ (-[lR](?! walltime).*)", script, re.MULTILINE) == lines


@pytest.mark.parametrize("on", ["slurm", "pbs", "sge", "lsf"])
def test_a_job_can_ask_for_no_memory(on, backend):
    assert (
        "8000" not in (script := backend(on, memory=0).describe(LARGE, 1, LAUNCH)) and "2000M" not in script
    )


def test_a_pod_that_asks_for_no_gpu_offers_none(backend):
    assert "--gpus=0" in backend("kubernetes", image="x").describe(SMALL, 1, LAUNCH)
    theirs = '{"container": {"resources": {"limits": {"amd.com/gpu": "1"}}}}'
    assert "--gpus" not in backend("kubernetes", image="x", directives=theirs).describe(SMALL, 1, LAUNCH)
