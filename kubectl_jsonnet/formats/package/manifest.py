"""The manifest, in either form, as checked fields."""

import os
import re
from typing import Any, NamedTuple

from kubectl_jsonnet.formats.documents import parse_one
from kubectl_jsonnet.formats.package.context import Context, Overrides
from kubectl_jsonnet.formats.package.shards import Shards, counts_as_numbers, overridden, read_shards
from kubectl_jsonnet.formats.package.variables import MANIFEST, Layer, Scope, layer
from kubectl_jsonnet.model import names
from kubectl_jsonnet.model.errors import Error
from kubectl_jsonnet.model.fields import Shape, expect, expect_choice, expect_fields
from kubectl_jsonnet.model.objects import Obj, child_path, merged

SELF = "$self"
_SHARDS = (list, dict, int, str)
_FIELDS: dict[str, Shape] = {"package": dict, "variables": dict, "shards": _SHARDS, "resources": list, "deploy": list}
_RESOURCE: dict[str, Shape] = {
    **dict.fromkeys(("file", "template", "name", "type", "expander", "update_mode"), str),
    **dict.fromkeys(("protected", "hash"), bool),
    "sharded": (bool, str, int),
    # Set by a package's own library, where that has made one resource per shard already.
    "shard": (str, int),
    "variables": dict,
    "patch": list,
}
_ENTRY: dict[str, Shape] = {"name": str, "version": object, "variables": dict, "shards": _SHARDS, "resources": list}
_AMENDMENT: dict[str, Shape] = {"file": str, "name": str, "variables": dict, "patch": list}
_CHOICES = {"expander": ("jinja2", "fmt", "jsonnet", "none"), "update_mode": ("update", "replace")}
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
# These wait for the resource and shard that they are used with.
_EXPANDED_LATER = ("variables", "patch", "template")
_COMMENTED_STATEMENT = r"(?m)^[ \t]*#[ \t]*(\{%-?\s*(\w+).*%\})[ \t]*$"


class Manifest(NamedTuple):
    """`resources` and `deploy` go by their path in the manifest. `scope` holds the package's variables."""

    name: str
    scope: Scope
    shards: Shards
    resources: dict[str, Obj]
    deploy: dict[str, Obj]
    # Where a resource and the package name none. Empty means that the template's text decides.
    expander: str


def parse_yaml(text: str, file: str) -> Obj:
    document = parse_one(text, file)
    if not isinstance(document, dict) or "kind" in document:
        raise Error(f"{file} is no kpm manifest; it should have `package`, `variables`, `resources` and `deploy`")
    return expect_fields(document, _FIELDS, file)


def load_manifest(context: Context, overrides: Overrides) -> Manifest:
    file = context.file
    if context.folder.is_jsonnet:
        from kubectl_jsonnet.formats.package.jsonnet import evaluate_manifest

        evaluated, expander = evaluate_manifest(context, overrides)
        fields = expect_fields(evaluated, _FIELDS, file)
    else:
        fields, expander = _yaml_fields(context, overrides), "jinja2"
    scope = _scope(context, fields, overrides)
    package = scope.expanded(fields.get("package", {}), "package")
    expect_choice(str(package.get("format") or "kubernetes"), ["kubernetes"], f"{file}: package.format")
    defaults = {key: package[key] for key in _CHOICES if package.get(key)}
    for key, value in defaults.items():
        expect_choice(str(value), _CHOICES[key], f"{file}: package.{key}")
    shards = _shards(scope, fields.get("shards"), "shards")
    scope.get(MANIFEST).update(package=package, shards=shards)
    return Manifest(
        name=str(package.get("name") or context.key or os.path.basename(context.folder.path)),
        scope=scope,
        shards=read_shards(shards, f"{file}: shards", context.untrusted),
        resources={
            path: defaults | _resource(scope, each, path)
            for path, each in _entries(fields.get("resources", []), "resources").items()
        },
        deploy={path: _entry(scope, each, path) for path, each in _entries(fields.get("deploy", []), "deploy").items()}
        or {"deploy": {"name": SELF}},
        expander=expander,
    )


def _yaml_fields(context: Context, overrides: Overrides) -> Obj:
    def with_overrides(text: str) -> Obj:
        fields = parse_yaml(text, context.file)
        return fields | {"variables": merged(fields.get("variables", {}), overrides.variables)}

    text = context.sources.text(context.folder.manifest)
    fields = with_overrides(text)
    if re.search(_COMMENTED_STATEMENT, text):
        fields = with_overrides(_chosen_lines(text, _scope(context, fields, overrides)))
    return fields | {"shards": overridden(fields.get("shards"), overrides.shards, context.file)}


def _chosen_lines(text: str, scope: Scope) -> str:
    """A manifest must be YAML as it stands, so its conditions are comments: `# {% if debug %}`."""
    file = scope.context.file

    def outside_raw(statement: re.Match[str]) -> str:
        if statement[2] not in ("if", "elif", "else", "endif"):
            line = text.count("\n", 0, statement.start()) + 1
            raise Error(f"{file}:{line}: only if, elif, else and endif can span lines here; use manifest.jsonnet")
        return "{% endraw %}" + statement[1] + "{% raw %}"

    # The manifest's own {% endraw %} must not end ours.
    escaped = re.sub(r"\{%(?=-?\s*endraw)", '{% endraw %}{{ "{%" }}{% raw %}', text)
    source = "{% raw %}" + re.sub(_COMMENTED_STATEMENT, outside_raw, escaped) + "{% endraw %}"
    return scope.jinja(source, file, ("conditions",), into_yaml=False)


def _scope(context: Context, fields: Obj, overrides: Overrides) -> Scope:
    # Handed to a dependency, `{{name}}` and `{{shard}}` mean those of its resources.
    defaults = {"namespace": overrides.default_namespace, "name": "{{name}}", "shard": "{{shard}}"}
    final: Obj = {MANIFEST: {"package": fields.get("package", {}), "shards": fields.get("shards")}}
    if overrides.forced_namespace:
        final["namespace"] = overrides.forced_namespace
    layers = Layer("", defaults), layer("variables", fields.get("variables", {})), Layer("", final)
    return Scope(context, layers, expands=not context.folder.is_jsonnet)


def checked_namespace(scope: Scope) -> str:
    where = f"{scope.context.file}: variables.namespace"
    namespace: str = expect(scope.get("namespace") or "", str, where)
    if namespace and not re.fullmatch(names.DNS_LABEL, namespace):
        raise Error(f"{where}: {namespace!r} is no namespace; use up to 63 lower-case letters, digits and '-'")
    return namespace


def _entries(values: list[Any], path: str) -> Obj:
    """Without nulls, and with nested lists flattened."""
    entries: Obj = {}
    for index, each in enumerate(values):
        if isinstance(each, list):
            entries |= _entries(each, child_path(path, index))
        elif each is not None:
            entries[child_path(path, index)] = each
    return entries


def _expanded_fields(scope: Scope, value: Any, path: str) -> Any:
    if not isinstance(value, dict):
        return scope.expanded(value, path)
    return {k: v if k in _EXPANDED_LATER else scope.expanded(v, child_path(path, k)) for k, v in value.items()}


def _shards(scope: Scope, value: Any, path: str) -> Any:
    if isinstance(value, dict):
        return {name: _shards(scope, each, child_path(path, name)) for name, each in value.items()}
    if isinstance(value, list):
        return [_expanded_fields(scope, each, child_path(path, index)) for index, each in enumerate(value)]
    return counts_as_numbers(scope.expanded(value, path))


def _resource(scope: Scope, given: Any, path: str) -> Obj:
    where = f"{scope.context.file}: {path}"
    fields = expect(_expanded_fields(scope, given, path), dict, where)
    for key in ("protected", "hash", "sharded"):
        if isinstance(fields.get(key), str):
            fields[key] = _BOOLEANS.get(fields[key].lower(), counts_as_numbers(fields[key]))
    resource = expect_fields(fields, _RESOURCE, where, () if "template" in fields else ["file"])
    for key in _CHOICES.keys() & resource.keys():
        expect_choice(resource[key], _CHOICES[key], f"{where}.{key}")
    return resource


def _entry(scope: Scope, given: Any, path: str) -> Obj:
    where = f"{scope.context.file}: {path}"
    fields = dict(expect(given, dict, where))
    name = fields["name"] = scope.expanded(fields.get("name"), f"{path}.name")
    # Named after the dependency, so that reordering `deploy` keeps its random values.
    stable = child_path("deploy", str(name))
    fields["shards"] = _shards(scope, fields.get("shards"), f"{stable}.shards")
    for key in ("variables", "resources"):
        fields[key] = scope.expanded(fields.get(key), f"{stable}.{key}")
    entry = expect_fields(fields, _ENTRY, where, ["name"])
    read_shards(entry.get("shards"), f"{where}.shards", scope.context.untrusted)
    amendments = _entries(entry.get("resources", []), f"{where}.resources")
    return entry | {"resources": {at: expect_fields(each, _AMENDMENT, at, ["file"]) for at, each in amendments.items()}}
