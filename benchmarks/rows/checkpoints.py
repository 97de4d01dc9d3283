"""One long task on workers that each last a tenth of it, and that share no directory with the program.

The work is sleep, in steps of half a second, and its state is 50 MB. A new worker starts when the last
has left.
"""

import functools
import os
import subprocess
import threading
import time

from benchmarks.harness import SUBJECT, WORKYARD, Row, expect

_STEP_S = 0.5
_STATE_BYTES = 50 << 20
_SAVE_EVERY = 40
_COMMAND = """
cd "$WORKYARD_CHECKPOINT"
[ -e weights ] || head -c {state} /dev/urandom > weights
for step in $(seq "$(($(cat steps 2> /dev/null | wc -l) + 1))" {steps}); do
    sleep {step_s}
    echo "$step" >> steps
done
cat steps
"""


def train(steps):
    import workyard

    task = workyard.current_task()
    weights, done = task.checkpoint_dir / "weights", task.checkpoint_dir / "steps"
    state = weights.read_bytes() if weights.exists() else os.urandom(_STATE_BYTES)
    history = done.read_text().split() if done.exists() else []

    def write():
        weights.write_bytes(state)
        done.write_text(" ".join(history))

    try:
        for step in range(len(history) + 1, steps + 1):
            time.sleep(_STEP_S)
            history.append(str(step))
            if step % _SAVE_EVERY == 0:
                write()
                task.save_checkpoint()
    except workyard.Interrupted:
        write()
    return history


def call(yard, steps):
    return yard.submit(train, steps).result()


def command(yard, steps):
    script = _COMMAND.format(state=_STATE_BYTES, steps=steps, step_s=_STEP_S)
    return yard.command(script).result().stdout.split()


def measure(work, trial):
    import workyard

    work_s, wall_s = (30, 10) if trial.quick else (600, 60)
    steps, done, workers = int(work_s / _STEP_S), threading.Event(), []
    os.environ["WORKYARD_ALWAYS_STREAM"] = "1"

    def supply():
        while not done.is_set():
            words = ["worker", "bench", "--cores", "1", "--wall-time", str(wall_s)]
            workers.append(subprocess.Popen([*WORKYARD, *words], stdin=subprocess.DEVNULL))
            workers[-1].wait()

    began = time.perf_counter()
    with workyard.Executor("bench") as yard:
        threading.Thread(target=supply, daemon=True).start()
        try:
            history = work(yard.options(checkpoint=True, inputs=[]), steps)
            took_s = time.perf_counter() - began
        finally:
            done.set()
    workers[-1].terminate()
    expect(history, [str(step) for step in range(1, steps + 1)])
    expect(len(workers) > work_s // wall_s, True)
    return took_s / work_s


ROWS = [
    Row(
        f"checkpoint.{work.__name__}",
        f"Ten minutes of checkpointed work on one-minute workers, as a {work.__name__}",
        "time / its own",
        {SUBJECT: functools.partial(measure, work)},
        lower_is_better=True,
        required_value=1.15,
        timeout_s=850,
    )
    for work in (call, command)
]
