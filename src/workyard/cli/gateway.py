"""workyard gateway: what ssh starts on the far host, for an address of the form ssh://HOST/NAME."""

import argparse
import os
import sys

from workyard.model.errors import BadInput


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    if sys.stdin.isatty():
        raise BadInput("this command is for ssh to start", hint="workyard status ssh://HOST/NAME")
    from workyard.observe.remote import ViewingGateway

    ViewingGateway().serve()
    # A thread may still be in the middle of an answer that nobody wants.
    os._exit(0)
