"""Writes and renders small packages."""

import json

import pytest

from kubectl_jsonnet.formats.detect import load_template
from kubectl_jsonnet.formats.sources import Sources
from kubectl_jsonnet.formats.template import Options, inputs_from
from kubectl_jsonnet.model.errors import RenderError
from tests.support.command import EXAMPLES, write

HEAD = "apiVersion: v1\nkind: ConfigMap\n"
RABBITMQ = EXAMPLES / "rabbitmq"


def package(folder, data="{}", form="yaml", resource=None, files=None, **manifest):
    """Writes a package whose resource `c` is a ConfigMap with that data."""
    fields = {"resources": [{"file": "c.yaml", "name": "c", **(resource or {})}], **manifest}
    if form == "jsonnet":
        fields["package"] = {"expander": "jinja2"}
        fields = f"function(params={{}}) (import 'kpm.libjsonnet').package({json.dumps(fields)}, params)"
    return write(folder, {f"manifest.{form}": fields, "templates/c.yaml": f"{HEAD}data: {data}\n", **(files or {})})


def plan(folder, spec=None, resource=None, observed=None, **options):
    inputs = inputs_from(resource, spec, "app", "ctx")._replace(observed=json.dumps(observed or {}))
    return load_template(str(folder), Options(**options), Sources()).render(inputs).plan


def objects(folder, **options):
    return {obj["metadata"]["name"]: obj for obj in plan(folder, **options).objects}


def data(folder, **options):
    return objects(folder, **options)["c"]["data"]


def failure(folder, **options):
    with pytest.raises(RenderError) as raised:
        plan(folder, **options)
    return str(raised.value)


def jsonnet_package(folder, value):
    """A package whose ConfigMap holds one Jsonnet expression, evaluated in the manifest."""
    manifest = f"""local kpm = import 'kpm.libjsonnet';
        function(params) kpm.package({{
          variables: {{ value: {value} }},
          resources: [{{ name: 'c', expander: 'jinja2', template: {json.dumps(HEAD + "data: {{ [value] }}")} }}],
        }}, params)"""
    return write(folder, {"manifest.jsonnet": manifest, "note.txt": "hi"})


def depends(*names):
    return [{"name": name} for name in names]
