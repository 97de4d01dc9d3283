"""Batch inference with a model that each process loads once: four processes, on a stand-in GPU.

The model is MiniLM, which `install.sh` downloads. The GPU is only a number that the systems share out, and
the model runs on the CPU. A sentence is 16 random tokens.
"""

import contextlib
import functools
import os

from benchmarks.harness import SUBJECT, WORKYARD, Row, background, expect, rate

_PROCESSES = 4
_TOKENS = 16
_loaded = None


class Embedder:
    def __init__(self, folder):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(f"{folder}/onnx/model.onnx", options)
        self.load_id = os.urandom(8)

    def embed(self, ids):
        inputs = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        (states,) = self.session.run(None, inputs)
        return states[:, 0].copy(), self.load_id, os.environ.get("CUDA_VISIBLE_DEVICES")


def load(folder):
    global _loaded
    _loaded = Embedder(folder)


def embed(ids):
    return _loaded.embed(ids)


@contextlib.contextmanager
def on_workyard(trial, folder):
    import workyard

    worker = [*WORKYARD, "worker", "bench", "--cores", str(trial.cores), "--gpus", "1"]
    with background(worker), workyard.Executor("bench", initializer=load, initargs=(folder,)) as yard:
        shared = yard.options(cores=trial.cores / _PROCESSES, gpus=1 / _PROCESSES)
        yield lambda batches: list(shared.map(embed, batches))


@contextlib.contextmanager
def on_ray(trial, folder):
    import ray

    from benchmarks.systems.ray import start

    with start(trial, num_gpus=1):
        share = {"num_cpus": trial.cores / _PROCESSES, "num_gpus": 1 / _PROCESSES}
        actor = ray.remote(enable_task_events=False, **share)(Embedder)
        actors = [actor.remote(folder) for _ in range(_PROCESSES)]
        yield lambda batches: ray.get(
            [actors[n % _PROCESSES].embed.remote(it) for n, it in enumerate(batches)]
        )


def measure(system, batch_size, trial):
    import numpy

    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    folder, loads = str(trial.peers / "minilm"), set()
    batches = list(numpy.random.default_rng(0).integers(1000, 30_000, (8, batch_size, _TOKENS)))
    here = Embedder(folder)
    wanted = [here.embed(batch)[0] for batch in batches]

    def infer(count):
        for n, (vectors, load_id, gpu) in enumerate(embed_all([batches[n % 8] for n in range(count)])):
            expect((numpy.allclose(vectors, wanted[n % 8], atol=1e-4), gpu), (True, "0"))
            loads.add(load_id)

    with system(trial, folder) as embed_all:
        while len(loads) < _PROCESSES:
            infer(8 * _PROCESSES)
        speed = batch_size * rate(trial, infer)
    expect(len(loads), _PROCESSES)
    return speed


def row(batch_size):
    systems = {SUBJECT: on_workyard, "ray": on_ray}
    return Row(
        f"inference.{batch_size}",
        f"MiniLM embeddings in batches of {batch_size}, four processes to a stand-in GPU",
        "sentences/s",
        {name: functools.partial(measure, system, batch_size) for name, system in systems.items()},
    )


ROWS = [row(1), row(16)]
