# A role for `decocast audit`. Bind it with care: pod specs hold reload tokens.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - role.yaml
