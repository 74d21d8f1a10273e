"""Finds Secret values, and takes them out of text that is about to be shown."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from kubectl_jsonnet.model.objects import Obj

MASK = "***"
# Masking every "1" or "no" would leave no message to read.
_SHORTEST = 4


def is_secret(obj: Obj) -> bool:
    return obj.get("kind") == "Secret" and obj.get("apiVersion") == "v1"


def encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _plain_and_encoded(secret: Obj) -> Iterator[str]:
    for value in (secret.get("stringData") or {}).values():
        yield from (str(value), encoded(str(value)))
    for value in (secret.get("data") or {}).values():
        yield str(value)
        with suppress(ValueError):
            yield base64.b64decode(str(value)).decode(errors="replace")


def secret_values(objects: Iterable[Obj]) -> set[str]:
    """Each value of each Secret among the objects, in the forms in which a message may quote it."""
    values = {value for obj in objects if is_secret(obj) for value in _plain_and_encoded(obj)}
    values |= {line.strip() for value in values for line in value.splitlines()}
    values |= {json.dumps(value, ensure_ascii=escape)[1:-1] for value in values for escape in (True, False)}
    return {value for value in values if len(value) >= _SHORTEST}


def redact(text: str, values: Iterable[str]) -> str:
    quoted = sorted((value for value in values if value in text), key=len, reverse=True)
    return re.sub("|".join(map(re.escape, quoted)), MASK, text) if quoted else text


def redact_within(value: Any, secrets: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: redact_within(each, secrets) for key, each in value.items()}
    if isinstance(value, list):
        return [redact_within(each, secrets) for each in value]
    return redact(value, secrets) if isinstance(value, str) else value


def with_placeholders(value: Any, secrets: set[str]) -> Any:
    """Gives each Secret within the value harmless data, and masks `secrets` wherever else they occur."""
    if isinstance(value, list):
        return [with_placeholders(each, secrets) for each in value]
    if not isinstance(value, dict):
        return redact_within(value, secrets)
    replaced = {key: with_placeholders(each, secrets) for key, each in value.items()}
    if is_secret(value) and value.get("data"):
        replaced["data"] = {key: encoded(f"placeholder-{key}") for key in value["data"]}
    return replaced
