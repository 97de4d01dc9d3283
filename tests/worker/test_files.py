import functools
import http.server
import os
import threading
from pathlib import Path

from tests.harness import until
from workyard.blobs import archive
from workyard.model.data import EntryKind, TreeEntry
from workyard.model.result import Outcome
from workyard.model.task import STOCK_OPTIONS, Input, Origin, Output, When
from workyard.wire import messages as m
from workyard.worker.machine import disk


def given(name, data, mode=0o644):
    return Input(name, entries=[TreeEntry(b"", EntryKind.FILE, mode, data)])


def test_a_tree_goes_in_and_comes_out_unchanged(rig):
    rig.acks = False
    tree = {f"d/{n} \n'\udcff": os.urandom(300) for n in range(200)} | {"large": os.urandom(100_000)}
    Path("tree/d").mkdir(parents=True)
    for name, data in tree.items():
        Path("tree", name).write_bytes(data)
    entries = archive.pack(b"tree", rig.blob, lambda path: rig.blob(Path(os.fsdecode(path)).read_bytes()))
    detail = rig.command(
        "mv a/in out", inputs=[Input(b"a/in", entries=entries)], outputs=[Output(b"out", b"/x")]
    )

    def place(blob, path, mode):
        Path(os.fsdecode(path)).write_bytes(rig.read(blob))

    archive.unpack(archive.expand(detail.outputs[0], rig.read), b"back", place)
    files = [path for path in Path("back").rglob("*") if path.is_file()]
    assert {str(path.relative_to("back")): path.read_bytes() for path in files} == tree


def test_an_input_travels_once_and_no_task_can_alter_it_for_another(rig):
    blob = rig.blob(b"a" * 100_000)
    spoil = "head -c 1 in; printf b 1<> in; chmod 0 in"
    tasks = [rig.start(spoil, inputs=[given(b"in", blob)]) for _ in range(6)]
    assert [rig.result(task).detail.stdout for task in tasks] == [b"a"] * 6
    assert rig.fetched == [blob.digest]


def test_a_missing_output_is_named_and_the_others_are_sent(rig):
    outputs = [Output(b"a", b"/a"), Output(b"b", b"/b"), Output(b"log", b"/l", When.FAILURE)]
    outputs.append(Output(b"direct", b"/d", staged=False))
    detail = rig.command("echo 1 > a; echo 2 > B; echo 3 > log", outputs=outputs)
    assert (detail.outcome, detail.summary) == (Outcome.OUTPUT_MISSING, "ended without writing 'b'")
    assert "held 'B', 'a', 'log'" in detail.message
    assert [[entry.data for entry in sent] for sent in detail.outputs] == [[b"1\n"], [], [b"3\n"], []]

    for ending in ("exit 1", "sleep 60"):
        detail = rig.command(f"touch a b log; {ending}", outputs=outputs, timeout_s=1.0)
        assert [len(sent) for sent in detail.outputs] == [0, 0, 1, 0]


def test_files_left_in_a_private_directory_fail_the_task(rig):
    elsewhere = Origin(os.getcwdb(), "another host", 1, 1)
    detail = rig.command("mkdir d; touch d/result", origin=elsewhere)
    assert detail.outcome is Outcome.LEFTOVERS and "'d/result'" in detail.summary
    assert rig.call(lambda: open("x", "w").close(), origin=elsewhere).outcome is Outcome.LEFTOVERS
    assert rig.command("ls -A", origin=elsewhere).stdout == b""
    assert rig.command("cat in", inputs=[given(b"in", b"x")]).outcome is Outcome.SUCCESS
    assert rig.command("touch scratch", outputs=[]).outcome is Outcome.SUCCESS
    assert os.listdir() == []


def test_bad_inputs_fail_only_their_task(rig):
    assert "leaves the sandbox" in rig.command("true", inputs=[given(b"../out", b"x")]).message
    lost = archive.Blob(bytes(32), 50_000)
    assert rig.command("true", inputs=[given(b"in", lost)]).outcome is Outcome.STAGING
    assert rig.command("./in", inputs=[given(b"in", b"#!/bin/sh\necho hi", 0o755)]).stdout == b"hi\n"


def test_urls_and_commands_give_inputs_and_are_cached_if_allowed(rig):
    Path("page").write_text("first")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.getcwd())
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/page"
        assert rig.command("cat in", inputs=[Input(b"in", url=url)]).stdout == b"first"
        Path("page").write_text("second")
        assert rig.command("cat in", inputs=[Input(b"in", url=url)]).stdout == b"first"
        assert rig.command("cat in", inputs=[Input(b"in", url=url, cache=False)]).stdout == b"second"
        detail = rig.command("cat in", inputs=[Input(b"in", url=f"{url}s")])
        server.shutdown()
    assert detail.outcome is Outcome.STAGING and "404" in detail.message
    assert (
        rig.command("cat in/x", inputs=[Input(b"in", command=b"mkdir %% && echo x > %%/x")]).stdout == b"x\n"
    )
    assert "made no file" in rig.command("true", inputs=[Input(b"in", command=b"true %%")]).message


def test_ten_times_the_disk_passes_through_the_cache(bare_rig):
    rig = bare_rig
    rig.start_worker("--disk", 10)
    blobs = [rig.blob(bytes([n]) * 1_000_000) for n in range(100)]
    tasks = [rig.start("wc -c < in", inputs=[given(b"in", blob)]) for blob in blobs]
    sizes = []
    until(lambda: sizes.append(disk.bytes_used(bytes(rig.workdir))) or len(rig.results) == len(tasks))
    assert {rig.result(task).detail.stdout for task in tasks} == {b"1000000\n"}
    assert max(sizes) <= 10 << 20
    too_large = rig.command("true", inputs=[given(b"in", rig.blob(bytes(11 << 20)))])
    assert too_large.outcome is Outcome.STAGING and "10 MB of disk" in too_large.message


def test_results_that_the_manager_has_not_taken_hold_back_further_tasks(bare_rig):
    rig = bare_rig
    rig.acks = False
    rig.start_worker("--disk", 10, "--cores", 1)
    tasks = [rig.start("head -c 3M /dev/urandom") for _ in range(4)]
    rig.result(tasks[1])
    rig.send(m.Recall(tasks[3:]))
    assert rig.result(tasks[3]).outcome is Outcome.RETURNED and tasks[2] not in rig.results
    rig.send(m.Ack(tasks[:2], [1, 1]))
    assert rig.result(tasks[2]).outcome is Outcome.SUCCESS


def test_nothing_that_a_task_does_to_its_directory_reaches_the_next_or_anything_outside(bare_rig):
    rig = bare_rig
    rig.start_worker("--cores", 1)
    Path("precious").touch()
    replace = f'here=$PWD; cd ..; rm -r "$here"; ln -s {os.getcwd()} "$here"'
    for options in ({}, STOCK_OPTIONS):
        for mess in (
            "mkdir -p a/b; touch a/b/c .d; chmod 0 a",
            'rm -r "$PWD"',
            replace,
            "touch x; chmod 500 .",
        ):
            rig.command(mess, outputs=[], **options)
            detail = rig.command("touch new; find . -type f", outputs=[], **options)
            assert detail.stdout == b"./new\n"
    assert os.listdir() == ["precious"]
