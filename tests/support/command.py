"""Runs the installed command as a user would, and writes the files it works on."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
PLUGIN = str(Path(sys.executable).with_name("kubectl-jsonnet"))


def write(folder, files):
    """Writes {relative path: text, bytes or a JSON value} and returns the folder."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).encode()
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return folder


def run(*arguments, code=0, stdin="", cwd=None, env=None):
    """Returns the finished process, having checked its exit code and that it showed no traceback."""
    result = subprocess.run(
        [PLUGIN, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        timeout=180,
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == code, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result


def render(*arguments, **options):
    """The rendered objects."""
    return json.loads(run("render", *arguments, "-o", "json", **options).stdout)["items"]


def refusal(*arguments, **options):
    """The message of a command that must fail, and print no result."""
    result = run(*arguments, **{"code": 1, **options})
    assert result.stdout == ""
    return result.stderr


def until(probe, timeout=30):
    """Polls until `probe` returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        time.sleep(0.03)
    return value
