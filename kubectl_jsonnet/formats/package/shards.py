"""Shards: a list, a count, or named sets of either."""

import re
from typing import Any

from kubectl_jsonnet.formats.package.untrusted import Untrusted, unmasked
from kubectl_jsonnet.model.errors import Error
from kubectl_jsonnet.model.fields import Shape, expect, expect_fields, suggestion
from kubectl_jsonnet.model.objects import Obj, child_path, merged

MOST_SHARDS = 10_000
_FIELDS: dict[str, Shape] = {"name": (str, int), "variables": dict, "patch": list}

Shards = list[Obj] | dict[str, list[Obj]] | None


def counts_as_numbers(value: Any) -> Any:
    """Jinja yields text, also where a count is meant."""
    if isinstance(value, dict):
        return {name: counts_as_numbers(each) for name, each in value.items()}
    return int(value) if isinstance(value, str) and re.fullmatch("[0-9]{1,18}", value) else value


def overridden(defaults: Any, override: Any, where: str) -> Any:
    if override is None or override == []:
        return defaults
    if isinstance(defaults, dict) and defaults and not isinstance(override, dict):
        raise Error(
            f"{where} has the named shard sets {', '.join(defaults)}; "
            f'say which one to change, like {{"{next(iter(defaults))}": 3}}'
        )
    return merged(defaults, override)


def read_shards(value: Any, where: str, untrusted: Untrusted) -> Shards:
    """The checked shards, with each count written out as a list."""
    if value is None:
        return None
    if not isinstance(expect(value, (list, int, dict), where), dict):
        return _read_list(value, where, untrusted)
    sets, total = {}, 0
    for name, each in value.items():
        if each is not None:
            sets[name] = _read_list(each, child_path(where, name), untrusted)
            total += len(sets[name])
            if total > 10 * MOST_SHARDS:
                raise Error(f"{where}: the sets exceed the limit of {10 * MOST_SHARDS:,} shards in all; use fewer")
    return sets


def _read_list(value: Any, where: str, untrusted: Untrusted) -> list[Obj]:
    count = len(value) if isinstance(expect(value, (list, int), where), list) else value
    if not 0 <= count <= MOST_SHARDS:
        raise Error(f"{where}: {count} is no possible number of shards; give 0 to the limit of {MOST_SHARDS:,}")
    if isinstance(value, int):
        return [{"name": number} for number in range(1, value + 1)]
    shards: dict[str, Obj] = {}
    for index, given in enumerate(value):
        shard = expect_fields(given, _FIELDS, f"{where}[{index}]", ["name"])
        name = str(shard["name"])
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
            raise Error(f"{where}[{index}].name: {name!r} cannot be part of a name; use letters, digits and '-'")
        if name in shards:
            first = list(shards).index(name)
            raise Error(f"{where}: duplicate shard name {name!r}, at [{first}] and [{index}]; rename or drop one")
        if shard.get("patch") and unmasked(shard["patch"]) in untrusted.patches:
            raise Error(f"{where}[{index}].patch: a shard from the spec cannot carry a patch; use its `variables`")
        shards[name] = shard
    return list(shards.values())


def select(sharded: Any, shards: Shards, where: str, untrusted: Untrusted) -> list[Obj]:
    """The shards that a resource's `sharded` asks for."""
    if sharded is True:
        if isinstance(shards, dict):
            raise Error(f"{where}: the shards are named sets, so name one; {suggestion('', shards)}")
        if shards is None:
            raise Error(f"{where}: the package has no shards; add `shards` to the manifest, or give --shards")
        return shards
    if isinstance(sharded, int):
        return _read_list(sharded, where, untrusted)
    sets = shards if isinstance(shards, dict) else {}
    if sharded not in sets:
        raise Error(f"{where}: `shards` has no set named {sharded!r}; {suggestion(sharded, sets)}")
    return sets[sharded]
