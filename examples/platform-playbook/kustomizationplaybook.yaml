# Installs a platform in order: a CRD, the operator that serves it, and then its instances.
#   kubectl jsonnet apply examples/platform-playbook --envfile examples/platform-playbook/production.env
apiVersion: kustomizeplaybook.world-direct.at/v1beta1
kind: KustomizationPlaybook

prerequisites:
  - message: the kube-system namespace is active
    compare:
      value:
        objectValue: {apiVersion: v1, kind: Namespace, name: kube-system, goTemplate: "{{.status.phase}}"}
      with:
        scalarValue: Active

components:
  - name: crd
    kustomization:
      resources: [crd/caches.yaml]
    readinessConditions:
      - customResourceDefinition: {name: caches.platform.example.com}

  - name: operator
    dependsOn: [{name: crd}]
    envsubst: true
    kustomization:
      namespace: platform
      resources: [operator]
      replicas:
        - name: cache-operator
          count: ${OPERATOR_REPLICAS:-1}
      images:
        - name: nginx
          newTag: ${OPERATOR_VERSION:-1.27}
    readinessConditions:
      - serviceReady: {name: cache-operator, namespace: platform}

  - name: instances
    dependsOn: [{name: operator}]
    kustomization:
      namespace: platform
      resources: [instances/caches.yaml]
