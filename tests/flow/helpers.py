import json
import os
from pathlib import Path

from tests.harness import WORKYARD, workyard

DROPIN = [*WORKYARD, "dropin"]


def rule(output, *inputs, command=None, **more):
    """By default it notes that it ran, in a file that is no input or output, and joins its inputs."""
    command = command or f"(echo {output}; cat /dev/null {' '.join(inputs)}) > {output}"
    noted = f"echo {output} >> {os.getcwd()}/ran; {command}"
    return {"command": noted, "inputs": list(inputs), "outputs": [output], **more}


def write(*rules, name="w.json", **top):
    Path(name).write_text(json.dumps({"rules": rules, **top}))


def ran():
    """The rules that have run since the last call, in order."""
    path = Path("ran")
    names = path.read_text().split() if path.exists() else []
    path.unlink(missing_ok=True)
    return names


def flow(*words, status=0, name="w.json"):
    done = workyard("flow", name, *words)
    assert done.returncode == status, done.stderr
    return done
