{{- if (.Values.console.ingress).enabled }}
{{- $text := include "decocast.valuesAsText" . | fromJson }}
{{- $ingress := $text.console.ingress }}
{{- $host := required "console.ingress.enabled needs console.ingress.host: the console must be at the root of its own host" $ingress.host }}
{{- if not .Values.console.enabled }}
  {{- fail "console.ingress.enabled needs console.enabled" }}
{{- end }}
{{- if and $text.console.userHeader (not .Values.console.ingress.setsUserHeader) }}
  {{- fail "with console.userHeader, anyone who sends that header through the Ingress is let in. Have the Ingress sign users in and overwrite the header, then set console.ingress.setsUserHeader=true. Or leave console.userHeader empty, to use the token" }}
{{- end }}
{{- if and .Values.console.ingress.plainHttp $ingress.tlsSecret }}
  {{- fail "console.ingress.plainHttp leaves console.ingress.tlsSecret unused: give only one" }}
{{- end }}
{{- $name := print (include "decocast.objectName" .) "-console" }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "decocast.componentLabels" (list . "console") | nindent 4 }}
  {{- with $ingress.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if not .Values.console.ingress.plainHttp }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with $ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: {{ $name }}, port: { name: http } }
{{- end }}
