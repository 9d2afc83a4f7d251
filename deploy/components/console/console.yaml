apiVersion: apps/v1
kind: Deployment
metadata:
  name: decocast-console
  namespace: decocast
  labels: &labels
    app.kubernetes.io/name: decocast
    app.kubernetes.io/component: console
spec:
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
        - name: console
          image: decocast:0.3.0
          args: [console, --log-format=json, "--listen=0.0.0.0:8080", --token-file=/console/token]
          envFrom:
            # NATS_URL, and the DECOCAST_NATS_* variables of the ops role.
            - secretRef: { name: decocast-console }
          ports:
            - { name: http, containerPort: 8080 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 50m, memory: 256Mi }
            limits: { memory: 1Gi }
          volumeMounts:
            - { name: console, mountPath: /console, readOnly: true }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        # The same Secret has the key `token`, and any credentials that are files.
        - name: console
          secret: { secretName: decocast-console }
---
apiVersion: v1
kind: Service
metadata:
  name: decocast-console
  namespace: decocast
  labels: &labels
    app.kubernetes.io/name: decocast
    app.kubernetes.io/component: console
spec:
  selector: *labels
  ports:
    - { name: http, port: 8080, targetPort: http }
