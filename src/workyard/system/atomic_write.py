"""Write a small file so that a reader finds it whole or not at all."""

import contextlib
import os
from pathlib import Path


def write_whole(path: Path, content: bytes, mode: int = 0o666, *, replace: bool = True) -> None:
    draft = path.with_name(f".draft-{os.urandom(8).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
        if replace:
            draft.replace(path)
        else:
            # Of several processes that start at once, on any hosts, only the first makes the link.
            with contextlib.suppress(FileExistsError):
                os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)
