"""A worker runs the imports that begin a function once, and only where no call could tell."""

import os
from pathlib import Path

import pytest


@pytest.fixture
def run(program):
    """Run a script beside new libraries. Each has `is_shared()`: whether another process imported it."""

    def run(source, **libraries):
        Path("site-packages").mkdir(exist_ok=True)
        for name, text in libraries.items():
            Path(f"site-packages/{name}.py").write_text(
                f"import os\nPID = os.getpid()\ndef is_shared(): return PID != os.getpid()\n{text}"
            )
        return program(source, env=os.environ | {"PYTHONPATH": os.path.abspath("site-packages")})

    return run


def test_only_the_first_imports_are_shared_and_they_see_what_the_call_would(run):
    first = """
import decimal, sys, warnings
SEEN = sys.argv[1:], decimal.getcontext().prec, os.environ["MODE"]
warnings.filterwarnings("ignore", "known")
"""
    source = """
        import decimal, sys, warnings, workyard
        def work():
            import os, warnings
            from first import SEEN, is_shared
            os.environ["MODE"] = "late"
            import late
            warnings.warn("known")
            return is_shared(), SEEN, late.is_shared(), late.SEEN
        sys.argv[1:], decimal.getcontext().prec = ["--fast"], 9
        warnings.simplefilter("error", UserWarning)
        with workyard.Executor(local_cores=2) as yard:
            result = yard.options(env={"MODE": "given"}).submit(work).result()
            assert result == (True, (["--fast"], 9, "given"), False, "late"), result
        """
    run(source, first=first, late="SEEN = os.environ['MODE']")


def test_an_import_whose_effect_a_fork_would_lose_stays_in_the_call(run):
    Path("settings.py").write_text("")
    libraries = {
        "precise": "import decimal; decimal.getcontext().prec = 50",
        "talking": "print('ready')",
        "seeding": "import random; random.seed(1)",
        "writing": "os.mkdir(f'scratch{PID}')",
        "holding": "FILE = open(__file__)",
        "handling": "import signal; signal.signal(signal.SIGTERM, print)",
        "configured": "import settings",
    }
    source = f"""
        import workyard
        with workyard.Executor(local_cores=2) as yard:
            for name in {list(libraries)}:
                exec(f"def work():\\n import {{name}}\\n return {{name}}.is_shared()")
                assert not yard.options(env={{"CASE": name}}).submit(work).result(), name
        """
    assert run(source, **libraries).stdout == "ready\n"


def test_an_import_comes_after_an_initializer_or_a_module_of_the_users(run):
    Path("own.py").write_text("import sys\nsys.mode = 'own'\nONE = 1")
    source = """
        import own, workyard
        def prepare():
            import sys
            sys.mode = "prepared"
        def work():
            import moody
            return moody.SEEN
        def using_own():
            import moody
            return moody.SEEN * own.ONE
        with workyard.Executor(local_cores=2) as yard:
            assert yard.options(initializer=prepare).submit(work).result() == "prepared"
            assert yard.submit(using_own).result() == "own"
        """
    run(source, moody="import sys; SEEN = getattr(sys, 'mode', None)")


def test_a_file_that_a_shared_import_read_counts_on_a_resume(run):
    source = """
        import workyard
        def work():
            import reading
            return reading.is_shared(), reading.TEXT
        with workyard.Executor("run", resume=True, local_cores=2) as yard:
            print(*yard.submit(work).result())
        """
    for text in ("one", "other"):
        Path("table.txt").write_text(text)
        assert (
            run(source, reading="with open('table.txt') as file: TEXT = file.read()").stdout
            == f"True {text}\n"
        )
