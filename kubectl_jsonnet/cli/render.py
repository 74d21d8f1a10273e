"""`render`: print a template's objects, offline."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable

from kubectl_jsonnet.cli.inputs import path_options, read_inputs, read_value
from kubectl_jsonnet.formats.detect import load_template
from kubectl_jsonnet.formats.documents import as_list, shown, to_json, to_yaml
from kubectl_jsonnet.formats.jsonnet import handlers_in
from kubectl_jsonnet.formats.sources import Sources
from kubectl_jsonnet.formats.template import Template
from kubectl_jsonnet.model.errors import Error
from kubectl_jsonnet.model.names import slug
from kubectl_jsonnet.model.objects import Obj


def run(arguments: Namespace) -> int:
    namespace = _default_namespace(arguments)
    path, options, sources = os.path.abspath(arguments.path), path_options(arguments), Sources()
    templates: list[Template]
    if arguments.event:
        if not os.path.exists(path):
            raise Error(f"{shown(path)} does not exist; give the directory that holds {arguments.event}/")
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        templates = [*handlers_in(folder, arguments.event, options, sources).values()]
    else:
        templates = [load_template(path, options, sources)]
    previous = read_value(arguments.previous, "--previous") if arguments.previous else None
    inputs = read_inputs(arguments, namespace())._replace(event=arguments.event, previous=previous)
    if previous is None and arguments.event != "oncreate":
        inputs = inputs._replace(previous=inputs.spec)
    objects = [obj for template in templates for obj in template.render(inputs).plan.objects]
    if arguments.output_dir:
        _write_files(objects, arguments.output_dir, arguments.output)
    else:
        sys.stdout.buffer.write(
            (to_json(as_list(objects)) if arguments.output == "json" else to_yaml(*objects)).encode()
        )
    return 0


def _default_namespace(arguments: Namespace) -> Callable[[], str]:
    """Asks kubectl in the background. Without kubectl or a context, rendering still works."""
    explicit = arguments.kubeconfig or arguments.context
    configured = explicit or os.environ.get("KUBECONFIG") or os.path.exists(os.path.expanduser("~/.kube/config"))
    if arguments.namespace or not configured:
        return lambda: arguments.namespace or "default"
    from kubectl_jsonnet.kubectl.context import TargetQuery

    try:
        query = TargetQuery(arguments.kubeconfig, arguments.context, None)
    except Error:
        if explicit:
            raise
        return lambda: "default"

    def answer() -> str:
        try:
            return query.target().namespace
        except Error:
            if explicit:
                raise
            return "default"

    return answer


def _write_files(objects: list[Obj], folder: str, suffix: str) -> None:
    """Numbered, so that `kubectl apply -f DIR` keeps the order."""
    width = max(3, len(str(len(objects))))
    files = {}
    for number, obj in enumerate(objects):
        name = obj["metadata"].get("name") or obj["metadata"]["generateName"]
        files[f"{number:0{width}}-{slug(obj['kind'], 63)}-{slug(name, 120)}.{suffix}"] = obj
    try:
        os.makedirs(folder, exist_ok=True)
        stale = sorted(n for n in os.listdir(folder) if n not in files and n[:3].isdigit() and n.endswith(suffix))
        for name, obj in files.items():
            # Only the owner may read a Secret's file.
            mode = 0o600 if obj["kind"] == "Secret" else 0o666
            with open(os.open(os.path.join(folder, name), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
                file.write((to_json(obj) if suffix == "json" else to_yaml(obj)).encode())
            print(os.path.join(folder, name))
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"cannot write to {folder}: {error.strerror}; choose another --output-dir") from None
    if stale:
        print(f"warning: {folder} also holds files that this render did not write: {', '.join(stale)}", file=sys.stderr)
