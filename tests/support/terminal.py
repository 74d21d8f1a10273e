"""Runs the command with a terminal as its output."""

import os
import pty
import subprocess
from contextlib import suppress

from tests.support.command import PLUGIN


def on_terminal(*arguments, cwd=None, env=None):
    """The exit code and all that was written, control sequences included."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"} | (env or {})
    process = subprocess.Popen([PLUGIN, *map(str, arguments)], stdout=theirs, stderr=theirs, cwd=cwd, env=environment)
    os.close(theirs)
    screen = b""
    with suppress(OSError):
        while chunk := os.read(ours, 2**16):
            screen += chunk
    os.close(ours)
    return process.wait(), screen.decode()
