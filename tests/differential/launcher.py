"""Run programs as `python main.py` would, each in a fork of this process, so that imports are paid once.

The arguments name the libraries to import first. Each line of input is a directory and either the name
of a served pool or nothing, which stands for a process pool. The answer is the program's exit status.

A program finds two more built-in names: `pool`, and `show(f, *args)`, which prints what a call gives.
"""

import atexit
import builtins
import concurrent.futures
import gc
import importlib
import json
import multiprocessing
import os
import pickle
import runpy
import signal
import sys
import traceback
import types

LIMIT_S = 120


class ForkedAtSubmit(concurrent.futures.Executor):
    """The contract: each call has a ProcessPoolExecutor, forked at `submit`."""

    def submit(self, function, /, *args, **kwargs):
        call = function, args, kwargs
        try:
            pickled = pickle.dumps(call)
        except Exception:
            # A lambda, say. The fork has it anyway.
            pickled = None

        def run():
            function, args, kwargs = pickle.loads(pickled) if pickled else call
            return function(*args, **kwargs)

        builtins.call_of_this_fork = run
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as forked:
            return forked.submit(eval, "call_of_this_fork()", {})


def show(function, /, *args, **kwargs):
    future = builtins.pool.submit(function, *args, **kwargs)
    error = future.exception()
    print(f"raised {type(error).__name__}: {error}" if error else repr(future.result()))


def run_script(path):
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = path
    with open(path) as file:
        exec(compile(file.read(), path, "exec", dont_inherit=True), vars(module))


def run_package(_):
    sys.modules["__main__"] = types.ModuleType("__main__")
    runpy._run_module_as_main("app")


def run_notebook(path):
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    with open(path) as file:
        for cell in file.read().split("# %%\n"):
            shell.run_cell(cell, store_history=True).raise_error()


STARTS = {"main.py": run_script, "app/__main__.py": run_package, "notebook.py": run_notebook}


def run_program(directory, served):
    signal.alarm(LIMIT_S)
    os.chdir(directory)
    os.environ["PWD"] = directory
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(f"../{name}", os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    sys.stdout.reconfigure(line_buffering=True)
    start = next(name for name in STARTS if os.path.exists(name))
    sys.argv, sys.path[0] = [start, "--size", "3"], directory
    if served:
        import workyard

    with workyard.Executor.connect(served) if served else ForkedAtSubmit() as builtins.pool:
        builtins.show = show
        STARTS[start](os.path.abspath(start))


def main():
    for library in sys.argv[1:]:
        importlib.import_module(library)
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            status = 0
            try:
                run_program(*json.loads(line))
            except BaseException:
                traceback.print_exc()
                status = 1
            atexit._run_exitfuncs()
            sys.stdout.flush()
            os._exit(status)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    main()
