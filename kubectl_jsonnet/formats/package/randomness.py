"""Random values and private keys, and the Secret that keeps them from one apply to the next."""

import base64
import json
import re
import secrets
import string
from collections import Counter
from collections.abc import Callable
from typing import Any

from kubectl_jsonnet.model import names
from kubectl_jsonnet.model.errors import Error
from kubectl_jsonnet.model.fields import expect_choice
from kubectl_jsonnet.model.objects import Obj, dig, digest
from kubectl_jsonnet.model.secrecy import encoded

JSONNET_FUNCTIONS = ("randAlphaNum", "randAlpha", "randInt", "genPrivateKey")
MENTION = "|".join((*JSONNET_FUNCTIONS, "rand_alpha", "gen_privatekey", r"\|\s*random\b"))
_ALPHABETS = {"alphanum": string.ascii_letters + string.digits, "alpha": string.ascii_letters, "digits": string.digits}
_LONGEST = 4096
# What a Secret's data, and the annotation that lists its keys, can hold.
_MOST_BYTES = 1_000_000
_MOST_VALUES = 10_000

# Takes the kind of value, its length or key type, and a seed.
Draw = Callable[[str, Any, Any], str]


class RandomValues:
    """The values of one render. Clusters store their keys: a change in how keys are made would rotate every value."""

    def __init__(self, owner: str, observed: str) -> None:
        fits = re.fullmatch(names.DNS_LABEL, owner) and len(owner) <= 52
        self._name = f"{owner if fits else names.owner_id(owner)}-kpm-random"
        self._stored: Obj = dig(json.loads(observed), "Secret", self._name, "data") or {}
        self._used: dict[str, str] = {}
        self._size = 0

    def at(self, package: str, *place: str) -> Draw:
        """Draws for one evaluation of one place. Calls with the same seed share a value throughout the package."""
        calls: Counter[tuple[str, str]] = Counter()

        def draw(kind: str, argument: Any, seed: Any) -> str:
            argument = _checked(kind, argument)
            if seed not in (None, ""):
                return self._value(digest([package, kind, argument, str(seed)]), kind, argument)
            calls[kind, argument] += 1
            return self._value(digest([package, place, kind, argument, calls[kind, argument]]), kind, argument)

        return draw

    def _value(self, key: str, kind: str, argument: str) -> str:
        if key not in self._used:
            stored = self._stored.get(key)
            value = base64.b64decode(stored).decode(errors="replace") if stored else _generated(kind, argument)
            self._used[key] = value
            self._size += len(key) + len(value)
            if len(self._used) > _MOST_VALUES or self._size > _MOST_BYTES:
                raise Error(
                    f"the random values exceed the limit of {_MOST_VALUES:,} values or {_MOST_BYTES:,} bytes; "
                    "share one among the shards by drawing it in a variable"
                )
        return self._used[key]

    def secret(self, namespace: str) -> Obj | None:
        if not self._used:
            return None
        data = {key: encoded(value) for key, value in sorted(self._used.items())}
        metadata = {"name": self._name, "namespace": namespace, "annotations": {names.GENERATE: ",".join(data)}}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}


def _checked(kind: str, argument: Any) -> str:
    if kind == "key":
        return expect_choice(str(argument), ("rsa", "dsa", "ecdsa"), "the type of a private key")
    length = str(argument)
    if not re.fullmatch("[0-9]{1,4}", length) or not 1 <= int(length) <= _LONGEST:
        raise Error(f"{length!r} is no length for a random value; give a whole number from 1 to {_LONGEST}")
    return length


def _generated(kind: str, argument: str) -> str:
    if kind != "key":
        return "".join(secrets.choice(_ALPHABETS[kind]) for _ in range(int(argument)))
    from cryptography.hazmat.primitives.asymmetric import dsa, ec, rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    makers: dict[str, Callable[[], Any]] = {
        "rsa": lambda: rsa.generate_private_key(65537, 2048),
        "dsa": lambda: dsa.generate_private_key(2048),
        "ecdsa": lambda: ec.generate_private_key(ec.SECP256R1()),
    }
    pem: bytes = makers[argument]().private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    return pem.decode()
