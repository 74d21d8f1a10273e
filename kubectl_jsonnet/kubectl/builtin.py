"""The types that are known without asking a cluster: the usual built-in ones, and those that CRDs define."""

from collections.abc import Iterator

from kubectl_jsonnet.kubectl.types import ResourceType
from kubectl_jsonnet.model.names import plural
from kubectl_jsonnet.model.objects import Obj, dig

# Kinds by API version, with their short names. A star marks the cluster-scoped ones.
_KINDS = {
    "v1": "ConfigMap:cm Endpoints:ep Event:ev LimitRange:limits *Namespace:ns *Node:no *PersistentVolume:pv "
    "PersistentVolumeClaim:pvc Pod:po ReplicationController:rc ResourceQuota:quota "
    "Secret Service:svc ServiceAccount:sa",
    "apps/v1": "DaemonSet:ds Deployment:deploy ReplicaSet:rs StatefulSet:sts",
    "autoscaling/v2": "HorizontalPodAutoscaler:hpa",
    "batch/v1": "CronJob:cj Job",
    "policy/v1": "PodDisruptionBudget:pdb",
    "admissionregistration.k8s.io/v1": "*MutatingWebhookConfiguration *ValidatingWebhookConfiguration",
    "apiextensions.k8s.io/v1": "*CustomResourceDefinition:crd",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "networking.k8s.io/v1": "Ingress:ing *IngressClass NetworkPolicy:netpol",
    "rbac.authorization.k8s.io/v1": "*ClusterRole *ClusterRoleBinding Role RoleBinding",
    "scheduling.k8s.io/v1": "*PriorityClass:pc",
    "storage.k8s.io/v1": "*StorageClass:sc",
}


def built_in_types() -> Iterator[ResourceType]:
    for api_version, entries in _KINDS.items():
        group, _, version = api_version.rpartition("/")
        for entry in entries.split():
            kind, *aliases = entry.lstrip("*").split(":")
            name = "endpoints" if kind == "Endpoints" else plural(kind)
            yield ResourceType(group, version, name, kind, not entry.startswith("*"), aliases=tuple(aliases))


def types_defined_by(definition: Obj) -> Iterator[ResourceType]:
    spec = definition.get("spec")
    for version in dig(spec, "versions") or []:
        yield ResourceType(
            group=str(dig(spec, "group")),
            version=str(dig(version, "name")),
            plural=str(dig(spec, "names", "plural")),
            kind=str(dig(spec, "names", "kind")),
            namespaced=dig(spec, "scope") != "Cluster",
            has_status=dig(version, "subresources", "status") is not None,
            aliases=(dig(spec, "names", "singular") or "", *(dig(spec, "names", "shortNames") or ())),
        )
