apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: decocast
  namespace: decocast
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: decocast
  endpoints:
    - port: metrics
      # Keeps a Decofile's namespace from being renamed to exported_namespace.
      honorLabels: true
