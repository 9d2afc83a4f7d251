{{- $text := include "decocast.valuesAsText" . | fromJson }}
{{- $nats := $text.nats }}
{{- $settings := dict
  "DECOCAST_CLUSTER" (required "name this Kubernetes cluster with --set cluster=NAME" $text.cluster)
  "NATS_URL" $nats.url
  "DECOCAST_NATS_DOMAIN" $nats.domain
  "DECOCAST_NATS_TLS_FIRST" .Values.nats.tlsFirst
  "DECOCAST_NATS_INBOX_PREFIX" $nats.inboxPrefix
  "DECOCAST_MAX_STORAGE" $nats.maxStorage
}}
{{- if gt (int $nats.replicas) 1 }}
  {{- $_ := set $settings "DECOCAST_REPLICAS" $nats.replicas }}
{{- end }}
{{- $files := dict "creds" "CREDS" "nkey" "NKEY_FILE" "password" "PASSWORD_FILE" "token" "TOKEN_FILE" "ca" "CA" "cert" "CERT" "key" "KEY" }}
{{- range $value, $variable := $files }}
  {{- with get ($nats.filesSecret | default dict) $value }}
    {{- $_ := required "nats.filesSecret names a key, so it needs a name too" $nats.filesSecret.name }}
    {{- $_ := set $settings (print "DECOCAST_NATS_" $variable) (print "/nats/" .) }}
  {{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "decocast.objectName" . }}
  namespace: {{ quote .Release.Namespace }}
data:
  {{- range $name, $value := $settings }}
  {{- if and $value (not (hasKey ($text.env | default dict) $name)) }}
  {{ $name }}: {{ quote $value }}
  {{- end }}
  {{- end }}
  {{- range $name, $value := $text.env }}
  {{ quote $name }}: {{ quote $value }}
  {{- end }}
