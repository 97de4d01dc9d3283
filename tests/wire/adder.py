#!/usr/bin/env python3
"""A coprocess, written from the protocol's description."""

import json
import os
import socket
import sys
import time
from pathlib import Path


def frame(value):
    text = json.dumps(value)
    return f"{len(text)}\n{text}"


def shout(text):
    print("noise" * 100_000, flush=True)
    Path("out").write_text(Path("in").read_text().upper() + text)


FUNCTIONS = {"add": lambda a, b: a + b, "shout": shout, "die": os._exit, "nap": time.sleep, "pid": os.getpid}


def main():
    home, server = Path.cwd(), socket.socket()
    server.bind(("127.0.0.1", 0))
    sys.stdout.write(frame({"name": "adder", "port": server.getsockname()[1]}))
    sys.stdout.flush()
    server.listen()
    while True:
        with server.accept()[0] as connection, connection.makefile("rw") as stream:
            function, task, size = stream.readline().split()
            arguments = json.loads(stream.read(int(size)))["fn_args"]
            os.chdir(home / f"t.{task}")
            stream.write(frame({"Result": FUNCTIONS[function](*arguments), "StatusCode": 200}))
            os.chdir(home)


if __name__ == "__main__":
    main()
