{{- $name := include "decocast.objectName" . }}
{{- $role := include "decocast.clusterRoleName" (list . $name) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
rules:
  - { apiGroups: [""], resources: [pods], verbs: [get, list, watch] }
  - { apiGroups: [""], resources: [configmaps], verbs: [get] }
  - { apiGroups: [deco.sites], resources: [decofiles], verbs: [get, list, watch] }
  - { apiGroups: [deco.sites], resources: [decofiles/status], verbs: [patch] }
  - { apiGroups: [serving.knative.dev], resources: [services, revisions], verbs: [get, list] }
  {{- if .Values.events.enabled }}
  - { apiGroups: [""], resources: [events], verbs: [create] }
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }} }
{{- if .Values.audit.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "decocast.clusterRoleName" (list . (print $name "-audit")) }}
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list] }
  - { apiGroups: [deco.sites], resources: [decofiles], verbs: [list] }
  - { apiGroups: [serving.knative.dev], resources: [services, revisions], verbs: [list] }
{{- end }}
