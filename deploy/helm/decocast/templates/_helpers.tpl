{{/* Starts the name of every object. It leaves room for a component's name within 63 characters. */}}
{{- define "decocast.name" -}}
{{- contains "decocast" .Release.Name | ternary .Release.Name (printf "%s-decocast" .Release.Name) | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{/* Takes the root and a component's name. */}}
{{- define "decocast.labels" -}}
app.kubernetes.io/name: decocast
app.kubernetes.io/instance: {{ (index . 0).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end -}}

{{- define "decocast.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end -}}

{{/* What every pod has: the restricted security profile, and the pull secrets. */}}
{{- define "decocast.pod" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "decocast.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end -}}
