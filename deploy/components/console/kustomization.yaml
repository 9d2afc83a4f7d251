# The console, read-only. Patch --allow-changes into its arguments to let it act. See docs/console.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - console.yaml
