from pathlib import Path

import pytest

from workyard.cli.main import main


@pytest.fixture
def dry_run(capfd):
    """The commands that would run, or the message that refused them."""

    def run(*words, **files):
        for name, content in files.items():
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        status = main(["run", "--dry-run", *words])
        out, err = capfd.readouterr()
        assert not (status and out)
        return err if status else out.splitlines()

    return run
