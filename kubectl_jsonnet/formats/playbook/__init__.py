"""kustomizepb's playbooks: components, built by kustomize, in order and under conditions."""

from kubectl_jsonnet.formats.playbook.playbook import Playbook

__all__ = ["Playbook"]
