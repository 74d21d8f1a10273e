"""The process that evaluates templates. No engine can be interrupted, so a render that overruns dies with it."""

import os
import pickle
import resource
import sys
from typing import Any

from kubectl_jsonnet.formats.template import Inputs, Template
from kubectl_jsonnet.model.errors import Error, RenderError

MOST_OBJECTS = 10_000
LENGTH_BYTES = 8


def framed(message: Any) -> bytes:
    payload = pickle.dumps(message)
    return len(payload).to_bytes(LENGTH_BYTES) + payload


def _answer(template: Template, inputs: Inputs | None) -> Any:
    """Without inputs, the question is what the template wants."""
    try:
        if inputs is None:
            return template.wants()
        rendered = template.render(inputs)
        if len(rendered.plan.steps) > MOST_OBJECTS:
            raise Error(
                f"the output has more than the limit of {MOST_OBJECTS:,} objects per render; split the resource"
            )
    except Error as error:
        return RenderError(str(error))
    except RecursionError:
        return RenderError("the input or output is nested too deeply; flatten it")
    return rendered


def main(memory_limit: int) -> None:
    # Go reserves far more address space than it uses, so the limit is on the data segment.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    known: dict[int, dict[str, Template]] = {}
    while length := int.from_bytes(sys.stdin.buffer.read(LENGTH_BYTES)):
        version, templates, name, inputs = pickle.loads(sys.stdin.buffer.read(length))
        known.setdefault(version, templates)
        answers.write(framed(_answer(known[version][name], inputs)))
        answers.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]))
