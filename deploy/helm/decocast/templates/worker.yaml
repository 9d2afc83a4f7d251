{{- $text := include "decocast.valuesAsText" . | fromJson }}
{{- $name := include "decocast.objectName" . }}
{{- $labels := include "decocast.componentLabels" (list . "worker") | fromYaml }}
{{- if ($text.env).DECOCAST_DRAIN_TIMEOUT }}
  {{- fail "env.DECOCAST_DRAIN_TIMEOUT would have no effect: set drainTimeoutSeconds, which also sets the pods' grace period" }}
{{- end }}
{{- if not (hasSuffix ":9090" (($text.env).DECOCAST_LISTEN | default ":9090")) }}
  {{- fail "env.DECOCAST_LISTEN must keep the port 9090, where the probes and the Service look for a worker" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  replicas: {{ toJson .Values.replicas }}
  selector:
    matchLabels: {{ toJson $labels }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: {{ merge (dict) $labels ($text.podLabels | default dict) | toJson }}
      {{- /* Variables are read at the start, so a change to them must roll the pods. */}}
      {{- $checksum := include (print .Template.BasePath "/settings.yaml") . | sha256sum }}
      annotations: {{ merge (dict "checksum/settings" $checksum) ($text.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainTimeoutSeconds 10 }}
      {{- include "decocast.commonPodFields" . | nindent 6 }}
      {{- range $field := list "affinity" "priorityClassName" }}
      {{- with get $text $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ toJson $labels }}
      containers:
        - name: decocast
          image: {{ include "decocast.containerImage" . }}
          args:
            - run
            - --log-format=json
            - --drain-timeout={{ $text.drainTimeoutSeconds }}s
            - --memory-budget={{ include "decocast.memoryBudget" . }}
            {{- if .Values.events.enabled }}
            - --kube-events
            {{- end }}
          envFrom:
            - configMapRef: { name: {{ $name }} }
            - secretRef: { name: {{ quote $text.nats.variablesSecret }}, optional: true }
          ports:
            - { name: metrics, containerPort: 9090 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          {{- include "decocast.commonContainerFields" . | nindent 10 }}
      {{- with ($text.nats.filesSecret).name }}
          volumeMounts:
            - { name: nats, mountPath: /nats, readOnly: true }
      volumes:
        - name: nats
          secret: { secretName: {{ quote . }} }
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (include "decocast.monitoredLabel" . | fromYaml) $labels | toJson }}
spec:
  selector: {{ toJson $labels }}
  ports:
    - { name: metrics, port: 9090, targetPort: metrics }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $labels }}
