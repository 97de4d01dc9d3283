import os
import subprocess
import sys

from workyard.snapshot.fingerprints import fingerprint

_PROGRAM = """
from workyard.snapshot.fingerprints import fingerprint
rows = [(n, f"name{n}") for n in range(2000)]
groups = [{f"a{n}", f"b{n}", f"c{n}"} for n in range(2000)]
print(fingerprint(lambda: (rows, groups)).hex())
"""


def over(table):
    return fingerprint(lambda: table)


def test_a_large_table_counts_by_its_content():
    rows = [[n, f"name{n}"] for n in range(2000)]
    assert over(rows) == over([[n, f"name{n}"] for n in range(2000)])
    others = [tuple(rows), [*rows[:-1], [1999, "other"]], [*rows[:-1], (1999, "name1999")]]
    assert len({over(table) for table in (rows, *others)}) == 4


def test_a_large_table_of_rows_or_sets_is_the_same_in_every_run():
    seeds = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    assert len({subprocess.check_output([sys.executable, "-c", _PROGRAM], env=env) for env in seeds}) == 1
