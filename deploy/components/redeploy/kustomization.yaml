# examples/redeploy.ts, as a dry run. Patch --apply into its arguments to let it act.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - redeploy.yaml
