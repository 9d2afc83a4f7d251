# Failures, repairs and holds as Events on each Decofile, for `kubectl describe`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: { kind: ClusterRole, name: decocast }
    patch: |
      - { op: add, path: /rules/-, value: { apiGroups: [""], resources: [events], verbs: [create] } }
  - target: { kind: Deployment, name: decocast }
    patch: |
      - { op: add, path: /spec/template/spec/containers/0/args/-, value: --kube-events }
