{{- if .Values.redeploy.enabled }}
{{- $text := include "decocast.valuesAsText" . | fromJson }}
{{- $labels := include "decocast.componentLabels" (list . "redeploy") | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "decocast.objectName" . }}-redeploy
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      automountServiceAccountToken: false
      {{- include "decocast.commonPodFields" . | nindent 6 }}
      containers:
        - name: redeploy
          image: {{ quote $text.redeploy.image }}
          args:
            - --max-per-hour={{ $text.redeploy.maxPerHour }}
            {{- if .Values.redeploy.apply }}
            - --apply
            {{- end }}
          envFrom:
            - secretRef: { name: {{ quote $text.redeploy.secret }} }
          resources:
            requests: { cpu: 10m, memory: 96Mi }
            limits: { memory: 256Mi }
          volumeMounts:
            - { name: scratch, mountPath: /tmp }
          {{- include "decocast.commonContainerFields" . | nindent 10 }}
      volumes:
        - name: scratch
          emptyDir: { sizeLimit: 64Mi }
{{- end }}
