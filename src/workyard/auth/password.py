"""A password file, which stands for a key or admits Work Queue peers."""

from pathlib import Path

from workyard.model.errors import BadInput

_SIZE_LIMIT = 1 << 20


def read_password(path: str) -> bytes:
    """The whole file, final line break included, as stock takes it."""
    try:
        with Path(path).open("rb") as file:
            password = file.read(_SIZE_LIMIT + 1)
    except OSError as error:
        raise BadInput(f"cannot read the password file {path}: {error.strerror}") from None
    if len(password) > _SIZE_LIMIT:
        raise BadInput(f"the password file {path} is over {_SIZE_LIMIT:,} bytes")
    if not password.partition(b"\0")[0].strip():
        raise BadInput(f"the password file {path} is empty", hint=f"openssl rand -hex 32 > {path}")
    return password
