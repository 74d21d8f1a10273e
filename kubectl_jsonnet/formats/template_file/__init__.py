"""template-operator's `Template` files: resources with field paths in them, rendered once per source object."""

from kubectl_jsonnet.formats.template_file.template_file import TemplateFile

__all__ = ["TemplateFile"]
