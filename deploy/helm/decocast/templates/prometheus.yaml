{{- if .Values.prometheus.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "decocast.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.prometheus.labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: decocast
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  endpoints:
    - { port: metrics, honorLabels: true }
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "decocast.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.prometheus.labels }}
{{- $rules := .Files.Get "files/rules.yaml" }}
{{- with .Values.prometheus.docsUrl }}
  {{- $rules = replace "runbook_url: " (printf "runbook_url: %s/" (trimSuffix "/" .)) $rules }}
{{- end }}
spec: {{ (fromYaml $rules).spec | toYaml | nindent 2 }}
{{- end }}
