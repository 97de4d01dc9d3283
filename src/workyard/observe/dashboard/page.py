"""The page as one string, with its script and style inside it."""

import base64
import hashlib
import json
from importlib import resources

import msgspec

from workyard.observe.dashboard.saved import Saved

_SCRIPTS = ("dom", "update", "address", "widgets", "plots", "overview", "tasks", "time", "task", "app")


def _read(name: str) -> str:
    return resources.files("workyard.observe.dashboard").joinpath(name).read_text("utf-8")


def _allowed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def json_of(value: object) -> str:
    """With no "<", so that it may stand inside a script element."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).replace("<", "\\u003c")


def page(saved: Saved | None = None) -> str:
    script, style = "\n".join(_read(f"{name}.js") for name in _SCRIPTS), _read("style.css")
    # The browser itself then refuses any other script, and any request that leaves this server.
    policy = (
        f"default-src 'none'; script-src {_allowed(script)}; style-src {_allowed(style)}; "
        f"img-src data:; connect-src {'none' if saved else 'self'!r}; base-uri 'none'; form-action 'none'"
    )
    return _read("page.html").format(policy=policy, style=style, script=script, saved=json_of(saved))
