apiVersion: apps/v1
kind: Deployment
metadata:
  name: decocast-redeploy
  namespace: decocast
  labels: &labels
    app.kubernetes.io/name: decocast
    app.kubernetes.io/component: redeploy
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: redeploy
          image: decocast-redeploy:0.3.0
          args: [--max-per-hour=5]
          envFrom:
            # NATS_URL, REDEPLOY_HOOK and, if the hook wants one, REDEPLOY_HOOK_TOKEN.
            - secretRef: { name: decocast-redeploy }
          resources:
            requests: { cpu: 10m, memory: 96Mi }
            limits: { memory: 256Mi }
          volumeMounts:
            - { name: scratch, mountPath: /tmp }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: scratch
          emptyDir: { sizeLimit: 64Mi }
