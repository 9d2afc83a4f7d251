apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: decocast-webhook
  namespace: decocast
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: decocast-webhook
  namespace: decocast
spec:
  secretName: decocast-webhook-tls
  dnsNames: [decocast-webhook.decocast.svc]
  issuerRef: { name: decocast-webhook }
