{{- if .Values.webhook.enabled }}
{{- $name := printf "%s-webhook" (include "decocast.objectName" .) }}
{{- $labels := include "decocast.componentLabels" (list . "webhook") | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  replicas: 2
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- include "decocast.commonPodFields" . | nindent 6 }}
      containers:
        - name: webhook
          image: {{ include "decocast.containerImage" . }}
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
          {{- include "decocast.commonContainerFields" . | nindent 10 }}
      volumes:
        - name: tls
          secret: { secretName: {{ $name }}-tls }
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
    - { name: https, port: 443, targetPort: https }
    - { name: metrics, port: 9090, targetPort: metrics }
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "decocast.clusterScopedName" (list . "admissionregistration.k8s.io/v1" "ValidatingWebhookConfiguration" (include "decocast.objectName" .)) }}
  annotations:
    cert-manager.io/inject-ca-from: {{ print .Release.Namespace "/" $name | quote }}
webhooks:
  - name: reload-token.decocast.deco.sites
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig:
      service: { name: {{ $name }}, namespace: {{ quote .Release.Namespace }}, path: /validate }
    rules:
      - { apiGroups: [serving.knative.dev], apiVersions: [v1], resources: [services], operations: [CREATE, UPDATE] }
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
spec:
  secretName: {{ $name }}-tls
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  issuerRef: { name: {{ $name }} }
{{- end }}
