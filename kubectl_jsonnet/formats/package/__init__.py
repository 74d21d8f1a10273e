"""kpm packages: a manifest with variables, shards and dependencies, and a folder of templates."""

from kubectl_jsonnet.formats.package.deploy import Package

__all__ = ["Package"]
