apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: decocast-console
  namespace: decocast
  labels:
    app.kubernetes.io/name: decocast
    app.kubernetes.io/component: console
spec:
  tls:
    - hosts: [decocast.example]
  rules:
    - host: decocast.example
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: decocast-console, port: { name: http } }
