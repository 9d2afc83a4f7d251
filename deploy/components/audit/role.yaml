apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: decocast-audit
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [deco.sites]
    resources: [decofiles]
    verbs: [list]
  - apiGroups: [serving.knative.dev]
    resources: [services, revisions]
    verbs: [list]
