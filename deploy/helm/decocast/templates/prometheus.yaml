{{- if .Values.prometheus.enabled }}
{{- $text := include "decocast.valuesAsText" . | fromJson }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "decocast.objectName" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $text.prometheus.labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: decocast
      {{ include "decocast.monitoredLabel" . }}
  endpoints:
    - { port: metrics, honorLabels: true }
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "decocast.objectName" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $text.prometheus.labels }}
{{- $spec := (.Files.Get "files/rules.yaml" | fromYaml).spec | toJson }}
{{- with $text.prometheus.docsUrl }}
  {{- $start := print (trimSuffix "/" .) "/" | toJson | trimSuffix `"` }}
  {{- $spec = replace `"runbook_url":"` (print `"runbook_url":` $start) $spec }}
{{- end }}
spec: {{ fromJson $spec | toYaml | nindent 2 }}
{{- end }}
