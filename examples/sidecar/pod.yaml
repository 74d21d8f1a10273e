# The controller beside another container. `kubectl jsonnet install` prints the rules that a folder needs.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: greeter
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: greeter
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: greeter
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: greeter}
subjects:
  - {kind: ServiceAccount, name: greeter}
---
apiVersion: v1
kind: Pod
metadata:
  name: greeter
spec:
  serviceAccountName: greeter
  containers:
    - name: web
      image: nginx:1.27
      volumeMounts:
        - {name: page, mountPath: /usr/share/nginx/html}
    - name: controller
      image: greeter
      args: [watch, "--listen=:8080"]
      livenessProbe:
        httpGet: {path: /healthz, port: 8080}
        timeoutSeconds: 5
        failureThreshold: 6
      resources:
        requests: {cpu: 50m, memory: 192Mi}
        limits: {memory: 4Gi}
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
  volumes:
    - name: page
      configMap: {name: greeting-page, optional: true}
