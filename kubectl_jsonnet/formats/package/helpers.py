"""What Jinja's filters and Jsonnet's natives have in common."""

import hashlib

from kubectl_jsonnet.model.fields import expect_choice

_ALGORITHMS = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")


def hex_digest(text: str, algorithm: str) -> str:
    return hashlib.new(expect_choice(algorithm, _ALGORITHMS, "the hash type"), text.encode()).hexdigest()
