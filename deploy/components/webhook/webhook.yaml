apiVersion: apps/v1
kind: Deployment
metadata:
  name: decocast-webhook
  namespace: decocast
  labels: &labels
    app.kubernetes.io/name: decocast
    app.kubernetes.io/component: webhook
spec:
  replicas: 2
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: webhook
          image: decocast:0.3.0
          args: [webhook, --log-format=json, --tls-cert=/tls/tls.crt, --tls-key=/tls/tls.key]
          ports:
            - { name: https, containerPort: 8443 }
            - { name: metrics, containerPort: 9090 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 256Mi }
          volumeMounts:
            - { name: tls, mountPath: /tls, readOnly: true }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: tls
          secret: { secretName: decocast-webhook-tls }
---
apiVersion: v1
kind: Service
metadata:
  name: decocast-webhook
  namespace: decocast
  labels: &labels
    app.kubernetes.io/name: decocast
    app.kubernetes.io/component: webhook
spec:
  selector: *labels
  ports:
    - { name: https, port: 443, targetPort: https }
    - { name: metrics, port: 9090, targetPort: metrics }
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: decocast
  annotations:
    cert-manager.io/inject-ca-from: decocast/decocast-webhook
webhooks:
  - name: reload-token.decocast.deco.sites
    # A webhook that is down must never hold up a deploy.
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig:
      service: { name: decocast-webhook, namespace: decocast, path: /validate }
    rules:
      - apiGroups: [serving.knative.dev]
        apiVersions: [v1]
        resources: [services]
        operations: [CREATE, UPDATE]
