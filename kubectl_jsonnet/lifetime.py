"""Ties the lives of our subprocesses and scratch files to our own."""

import ctypes
import os
import signal
import sys
import tempfile
from collections.abc import Callable

from kubectl_jsonnet.model.errors import Error

_PR_SET_PDEATHSIG = 1
# A Unix socket's whole path must fit in 104 bytes.
_LONGEST_BASE = 60


def dying_with_us() -> Callable[[], None]:
    """To run between fork and exec. Linux then kills the child when the forking thread ends, however it ends."""
    parent = os.getpid()
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

    def hook() -> None:
        if prctl:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != parent:
                os._exit(1)

    return hook


def private_folder() -> tempfile.TemporaryDirectory[str]:
    """A folder that only we can enter. A container with a read-only root still has /dev/shm."""
    for base in (os.environ.get("TMPDIR"), "/tmp", "/dev/shm"):
        if base and len(base) <= _LONGEST_BASE and os.path.isdir(base) and os.access(base, os.W_OK):
            return tempfile.TemporaryDirectory(prefix="kubectl-jsonnet-", dir=base, ignore_cleanup_errors=True)
    raise Error("there is no writable temporary folder; mount an emptyDir at /tmp, or set TMPDIR")
