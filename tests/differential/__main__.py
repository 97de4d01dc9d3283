"""Run more than the tests do: `python -m tests.differential --seeds 0 1000`, or some programs by name."""

import argparse
import signal
import sys

from tests.differential.corpus import PROGRAMS
from tests.differential.generator import generate
from tests.differential.rig import Rig

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help="parts of the names of programs in the corpus")
parser.add_argument("--seeds", nargs=2, type=int, metavar=("FIRST", "END"), help="run generated programs")
args = parser.parse_args()
if args.seeds:
    programs = [generate(seed) for seed in range(*args.seeds)]
else:
    programs = [each for each in PROGRAMS if any(name in each.name for name in args.names or [""])]
# So that the served pool ends too.
signal.signal(signal.SIGTERM, signal.default_int_handler)
differing = 0
with Rig() as rig:
    for program in programs:
        try:
            difference = rig.difference(program)
        except AssertionError as error:
            difference = str(error)
        if difference:
            differing += 1
            print(f"== {program.name}\n{program if args.seeds else ''}{difference}", flush=True)
print(f"{len(programs) - differing} of {len(programs)} are the same")
sys.exit(bool(differing))
