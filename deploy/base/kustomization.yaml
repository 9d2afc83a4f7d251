apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: decocast
resources:
  - namespace.yaml
  - rbac.yaml
  - worker.yaml
# An overlay sets its own values with `behavior: merge`. Any DECOCAST_* or OTEL_* variable can go here.
# Add DECOCAST_FOLLOW_DECOFILES=false for as long as the operator notifies pods.
configMapGenerator:
  - name: decocast
    literals:
      - DECOCAST_CLUSTER=default
      - NATS_URL=nats://nats.nats:4222
