{{/*
The values as JSON, with every scalar as text and every null left out. YAML and --set make a number or a boolean of a
name such as 123 or true, so templates take text from here, and quote it. They take switches and counts from .Values.
*/}}
{{- define "decocast.valuesAsText" -}}
{{- include "decocast.asText" (list "" (omit .Values "global" "resources")) -}}
{{- end -}}

{{/* Takes a value's path and the value. */}}
{{- define "decocast.asText" -}}
{{- $path := index . 0 -}}
{{- $value := index . 1 -}}
{{- $isNumberToKubernetes := regexMatch `^(tolerations\.\d+\.tolerationSeconds|affinity\.\w+\.\w+\.\d+\.weight)$` $path -}}
{{- if kindIs "map" $value -}}
  {{- $fields := list -}}
  {{- range $key, $field := $value -}}
    {{- if not (kindIs "invalid" $field) -}}
      {{- $json := include "decocast.asText" (list (print $path "." $key | trimPrefix ".") $field) -}}
      {{- $fields = append $fields (print (toJson $key) ":" $json) -}}
    {{- end -}}
  {{- end -}}
  {{- printf "{%s}" (join "," $fields) -}}
{{- else if kindIs "slice" $value -}}
  {{- $items := list -}}
  {{- range $index, $item := $value -}}
    {{- $items = append $items (include "decocast.asText" (list (printf "%s.%d" $path $index) $item)) -}}
  {{- end -}}
  {{- printf "[%s]" (join "," $items) -}}
{{- else if or (kindIs "string" $value) (kindIs "invalid" $value) $isNumberToKubernetes -}}
  {{- toJson $value -}}
{{- else -}}
  {{- if not (kindIs "bool" $value) -}}
    {{- /* Helm keeps numbers as floats: the tag 1.10 becomes 1.1, and digits past 2^53 are lost. Variables may be ratios. */ -}}
    {{- $number := float64 $value -}}
    {{- $isFractionInName := and (ne (floor $number) $number) (not (hasPrefix "env." $path)) -}}
    {{- if or $isFractionInName (ge (maxf $number (mulf $number -1)) 9007199254740992.0) -}}
      {{- fail (printf "%s was read as the number %v, which may not be how you wrote it: put it in quotes, or use --set-string" $path $value) -}}
    {{- end -}}
  {{- end -}}
  {{- /* toJson keeps a large number out of exponent form. */ -}}
  {{- toJson $value | quote -}}
{{- end -}}
{{- end -}}
