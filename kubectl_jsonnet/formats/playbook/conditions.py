"""A playbook's three types of condition, as checks."""

from decimal import Decimal
from typing import Any

from kubectl_jsonnet.model.errors import Error
from kubectl_jsonnet.model.fields import expect_fields
from kubectl_jsonnet.model.objects import Obj, Ref
from kubectl_jsonnet.model.plan import Check, Lookup

_OBJECT_VALUE = ("apiVersion", "kind", "namespace", "name", "goTemplate")


def checks_of(conditions: list[Any], where: str) -> tuple[Check, ...]:
    return tuple(_check(entry, f"{where}[{index}]") for index, entry in enumerate(conditions))


def node_exists(name: str) -> Check:
    label = f"the cluster has the Node {name} (--known-node)"
    return Check(label, "present", Lookup("v1", "Node", "", name, "{.metadata.name}"))


def _check(entry: Any, where: str) -> Check:
    readers = {"customResourceDefinition": _crd_established, "compare": _compare, "serviceReady": _service_ready}
    condition = expect_fields(entry, {"message": str, **dict.fromkeys(readers, dict)}, where)
    checks = [read(condition[key], f"{where}.{key}") for key, read in readers.items() if key in condition]
    if not checks:
        raise Error(f"{where} tests nothing; add one of {', '.join(readers)}")
    # As in kustomizepb, the first type that is present wins.
    return checks[0]._replace(label=condition.get("message") or checks[0].label)


def _crd_established(given: Obj, where: str) -> Check:
    name = expect_fields(given, {"name": str}, where, ["name"])["name"]
    crd = Lookup("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", name)
    return Check(f"CustomResourceDefinition {name} is established", "ready", crd)


def _service_ready(given: Obj, where: str) -> Check:
    fields = expect_fields(given, {"name": str, "namespace": str}, where, ["name"])
    service = Ref("", "Service", fields.get("namespace", ""), fields["name"])
    addresses = Lookup("v1", "Endpoints", service.namespace, service.name, "{.subsets[*].addresses[*].ip}")
    return Check(f"{service} has a ready endpoint", "present", addresses)


def _compare(given: Obj, where: str) -> Check:
    sides = expect_fields(given, {"value": dict, "with": dict}, where, ["value", "with"])
    left, right = (_operand(sides[side], f"{where}.{side}") for side in ("value", "with"))
    return Check(f"{_described(left)} equals {_described(right)}", "equal", left, right)


def _operand(given: Obj, where: str) -> Lookup | str:
    operand = expect_fields(given, {"scalarValue": (str, int, float, bool), "objectValue": dict}, where)
    if "scalarValue" in operand:
        return _as_go_prints(operand["scalarValue"])
    if "objectValue" not in operand:
        raise Error(f"{where} has no value; add scalarValue or objectValue")
    required = [key for key in _OBJECT_VALUE if key != "namespace"]
    fields = expect_fields(operand["objectValue"], dict.fromkeys(_OBJECT_VALUE, str), f"{where}.objectValue", required)
    api_version, kind, namespace, name, go_template = (fields.get(key, "") for key in _OBJECT_VALUE)
    return Lookup(api_version, kind, namespace, name, go_template=go_template)


def _described(operand: Lookup | str) -> str:
    if isinstance(operand, str):
        return repr(operand)
    return f"{operand.go_template.strip()} of {Ref('', operand.kind, operand.namespace, operand.name)}"


def _as_go_prints(value: str | float) -> str:
    """The other side is what a Go template printed."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        number = Decimal(repr(value)).normalize()
        return f"{number:f}" if -4 <= number.adjusted() < 6 else f"{value:.{len(number.as_tuple().digits) - 1}e}"
    return str(value)
