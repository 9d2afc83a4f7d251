{{/*
An umbrella chart's templates replace those of the same name here, and the umbrella may be called decocast too. So these
avoid the names that `helm create` gives, such as decocast.name and decocast.labels.
*/}}

{{/* The name that an umbrella chart gives this copy of the chart. It is empty for the chart's own name. */}}
{{- define "decocast.alias" -}}
{{- $name := (include "decocast.valuesAsText" . | fromJson).nameOverride | default .Chart.Name -}}
{{- ne $name "decocast" | ternary $name "" -}}
{{- end -}}

{{/*
Starts the name of every object, and leaves room for a component's name within 63 characters. Services have it too, so
it must start with a letter and have no dot, which the name of a release need not.
*/}}
{{- define "decocast.objectName" -}}
{{- $name := list .Release.Name (include "decocast.alias" .) | compact | join "-" -}}
{{- if regexMatch "^[0-9]" $name -}}
  {{- $name = print "decocast-" $name -}}
{{- end -}}
{{- if not (regexMatch "^[a-z0-9-]{0,52}[a-z0-9]$" $name) -}}
  {{- /* The hash keeps names apart that differ only in what is replaced or cut. */ -}}
  {{- $name = print (regexReplaceAll "[^a-z0-9]" (lower $name) "-" | trunc 36) "-" (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- contains "decocast" $name | ternary $name (print $name "-decocast") | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{/*
Names a cluster-scoped object. Takes the root, the object's API version and kind, and its short name.

The short name stays with the release that has it, since users bind roles by name. If no release has it, it is for the
namespace decocast, as under kustomize. Any other release adds its namespace, and then keeps that name.
*/}}
{{- define "decocast.clusterScopedName" -}}
{{- $release := (index . 0).Release -}}
{{- $apiVersion := index . 1 -}}
{{- $kind := index . 2 -}}
{{- $short := index . 3 -}}
{{- $long := print $short "." $release.Namespace -}}
{{- $isOurs := and (eq $release.Namespace "decocast") (not (lookup $apiVersion $kind "" $long)) -}}
{{- with lookup $apiVersion $kind "" $short -}}
  {{- $owner := .metadata.annotations | default dict -}}
  {{- $isOurs = and (eq (get $owner "meta.helm.sh/release-namespace") $release.Namespace) (eq (get $owner "meta.helm.sh/release-name") $release.Name) -}}
{{- end -}}
{{- ternary $short $long $isOurs -}}
{{- end -}}

{{/* Takes the root and the ClusterRole's short name. */}}
{{- define "decocast.clusterRoleName" -}}
{{- include "decocast.clusterScopedName" (list (index . 0) "rbac.authorization.k8s.io/v1" "ClusterRole" (index . 1)) -}}
{{- end -}}

{{/* Copies of the chart share a release under their aliases, and must not select each other's pods. */}}
{{- define "decocast.instance" -}}
{{- include "decocast.alias" . | empty | ternary .Release.Name (include "decocast.objectName" .) -}}
{{- end -}}

{{/* Takes the root and a component's name. */}}
{{- define "decocast.componentLabels" -}}
app.kubernetes.io/name: decocast
app.kubernetes.io/instance: {{ include "decocast.instance" (index . 0) | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end -}}

{{/* What the ServiceMonitor selects Services by. Argo CD overwrites their app.kubernetes.io/instance with its own. */}}
{{- define "decocast.monitoredLabel" -}}
decocast.deco.sites/installation: {{ include "decocast.objectName" . }}
{{- end -}}

{{- define "decocast.containerImage" -}}
{{- $image := (include "decocast.valuesAsText" . | fromJson).image -}}
{{- $tag := $image.tag | default .Chart.AppVersion -}}
{{ print $image.repository (hasPrefix "sha256:" $tag | ternary "@" ":") $tag | quote }}
{{- end -}}

{{/* What every pod has: the restricted security profile, the pull secrets, and the nodes that it may run on. */}}
{{- define "decocast.commonPodFields" -}}
securityContext:
  runAsNonRoot: true
  {{- /* OpenShift gives each namespace a range of users, and refuses a pod that names another. */}}
  {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
  runAsUser: 65532
  runAsGroup: 65532
  {{- end }}
  seccompProfile: { type: RuntimeDefault }
{{- $text := include "decocast.valuesAsText" . | fromJson }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with get $text $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "decocast.commonContainerFields" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end -}}
