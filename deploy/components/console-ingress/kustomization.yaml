# An Ingress for the component `console`. Patch in your host, and your certificate's Secret. See docs/console.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - ingress.yaml
