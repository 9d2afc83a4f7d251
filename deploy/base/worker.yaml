apiVersion: apps/v1
kind: Deployment
metadata:
  name: decocast
  labels: &labels
    app.kubernetes.io/name: decocast
    app.kubernetes.io/component: worker
spec:
  replicas: 2
  selector:
    matchLabels: *labels
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: decocast
      # Kubernetes would otherwise set DECOCAST_* variables for the Service.
      enableServiceLinks: false
      # --drain-timeout, and up to 5 seconds to hand back leases and flush spans.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: decocast
          image: decocast:0.3.0
          args: [run, --log-format=json, --drain-timeout=25s, --memory-budget=512MiB]
          envFrom:
            - configMapRef: { name: decocast }
            # NATS credentials, such as DECOCAST_NATS_USER and DECOCAST_NATS_PASSWORD.
            - secretRef: { name: decocast, optional: true }
          ports:
            - { name: metrics, containerPort: 9090 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 768Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: decocast
  labels: &labels
    app.kubernetes.io/name: decocast
    app.kubernetes.io/component: worker
spec:
  selector: *labels
  ports:
    - { name: metrics, port: 9090, targetPort: metrics }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: decocast
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: decocast
      app.kubernetes.io/component: worker
