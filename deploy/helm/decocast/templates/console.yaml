{{- if .Values.console.enabled }}
{{- $text := include "decocast.valuesAsText" . | fromJson }}
{{- $labels := include "decocast.componentLabels" (list . "console") | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "decocast.objectName" . }}-console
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
      enableServiceLinks: false
      {{- include "decocast.commonPodFields" . | nindent 6 }}
      containers:
        - name: console
          image: {{ include "decocast.containerImage" . }}
          args:
            - console
            - --log-format=json
            - --listen=0.0.0.0:8080
            {{- with $text.console.userHeader }}
            - {{ print "--user-header=" . | quote }}
            {{- else }}
            - --token-file=/console/token
            {{- end }}
            {{- if .Values.console.allowChanges }}
            - --allow-changes
            {{- end }}
            {{- with $text.console.traceUrl }}
            - {{ print "--trace-url=" . | quote }}
            {{- end }}
          envFrom:
            - secretRef: { name: {{ quote $text.console.secret }} }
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
          {{- include "decocast.commonContainerFields" . | nindent 10 }}
      volumes:
        - name: console
          secret: { secretName: {{ quote $text.console.secret }} }
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "decocast.objectName" . }}-console
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  selector: {{ toJson $labels }}
  ports:
    - { name: http, port: 8080, targetPort: http }
{{- end }}
