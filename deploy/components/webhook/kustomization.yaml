# Warns at deploy time about a Service without its reload token. Its certificate comes from cert-manager.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - webhook.yaml
  - certificate.yaml
