apiVersion: v1
kind: ServiceAccount
metadata:
  name: decocast
  namespace: decocast
---
# All that the worker may do. It never redeploys, lists ConfigMaps or reads a Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decocast
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [deco.sites]
    resources: [decofiles]
    verbs: [get, list, watch]
  - apiGroups: [deco.sites]
    resources: [decofiles/status]
    verbs: [patch]
  - apiGroups: [serving.knative.dev]
    resources: [services, revisions]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: decocast
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: decocast
subjects:
  - kind: ServiceAccount
    name: decocast
    namespace: decocast
