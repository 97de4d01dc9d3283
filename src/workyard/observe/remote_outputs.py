"""Bring here the outputs of tasks that were submitted over ssh and left, and have since succeeded."""

import contextlib

from workyard.client.remote.awaited_outputs import AwaitedOutputs, has_notes
from workyard.client.remote.downloads import Downloads, publish_outputs, say_why_not
from workyard.client.remote.link import Link, LinkLost
from workyard.client.remote.transfers import Transfers
from workyard.journal.outcomes import Outcomes
from workyard.model.errors import BadInput, WorkyardError, say
from workyard.model.result import Result
from workyard.model.task import SESSION_SHIFT, show_id
from workyard.observe.runs import open_run


def describe_run(name: str | None, catalog: str | None) -> tuple[str, bytes]:
    """On the far side: the run's id, and the root of its store."""
    with open_run(name, catalog) as run:
        return run.snapshot(workers=False).run.run, run.directory.store.root if run.directory else b""


def succeeded(name: str | None, catalog: str | None, ids: list[int]) -> list[int]:
    """On the far side. A program that was killed may have noted tasks that never arrived."""
    found = []
    with open_run(name, catalog) as run:
        assert run.directory
        outcomes = Outcomes(run.name).read(run.directory)
    for task_id in ids:
        with contextlib.suppress(BadInput):
            found += [task_id for _, ending in outcomes.endings([task_id]) if ending == "succeeded"]
    return found


def collect(link: Link, ids: list[int], catalog: str | None) -> bool:
    """Of these tasks, or with none, of all. False if some cannot be put in place. Raises LinkLost."""
    if not has_notes():
        return True
    name, chosen = link.address.name or None, set(ids)
    run, root = link.call("describe_run", name, catalog, returns=tuple[str, bytes])
    awaited = AwaitedOutputs(run)
    notes = {note.ids[-1]: note for note in awaited.all() if not chosen or chosen.intersection(note.ids)}
    if not (due := notes and link.call("succeeded", name, catalog, sorted(notes), returns=list[int])):
        return True
    downloads, is_whole = Downloads(transfers := Transfers(say)), True
    transfers.use(link, root, due[0] >> SESSION_SHIFT)
    link.lost.add_done_callback(lambda _: transfers.close())
    try:
        begun = [(one, downloads.begin(Result(one.task.id), one)) for one in (notes[n].files(n) for n in due)]
        for files, download in begun:
            try:
                for notice in publish_outputs(download.result()):
                    say(notice)
                awaited.remove(files)
            except (OSError, WorkyardError) as error:
                if link.lost.done():
                    raise LinkLost(f"lost the connection to {link.address.host}") from None
                say(f"task {show_id(files.task.id)}: {say_why_not(link.address.host, error)}")
                is_whole = False
    finally:
        transfers.close()
        downloads.close()
    return is_whole
