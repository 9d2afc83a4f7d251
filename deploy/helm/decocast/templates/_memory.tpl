{{/* The bytes in a size as the worker reads it: in any case, and with m for mega. Takes a value's name and its text. */}}
{{- define "decocast.bytesOfSize" -}}
{{- $size := lower (index . 1) -}}
{{- if not (regexMatch `^(\d+\.?\d*|\.\d+) *([kmgtpe]i?b?|b)$|^\d+$` $size) -}}
  {{- fail (printf "%s is %q, which is not a size such as 512MiB" (index . 0) (index . 1)) -}}
{{- end -}}
{{- $number := regexFind `^[\d.]+` $size -}}
{{- $unit := trimPrefix $number $size | trim | trimSuffix "b" | title | replace "K" "k" | replace "ki" "Ki" -}}
{{- include "decocast.bytesOfQuantity" (list (index . 0) (print $number $unit)) -}}
{{- end -}}

{{/* The bytes in a quantity as Kubernetes reads it, where m is milli. Takes a value's name and its text. */}}
{{- define "decocast.bytesOfQuantity" -}}
{{- $quantity := trim (index . 1) -}}
{{- $factors := dict
  "" 1 "n" 1e-9 "u" 1e-6 "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "E" 1e18
  "Ki" 0x1p10 "Mi" 0x1p20 "Gi" 0x1p30 "Ti" 0x1p40 "Pi" 0x1p50 "Ei" 0x1p60
-}}
{{- if not (regexMatch `^\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2}|[KMGTPE]i|[numkMGTPE])?$` $quantity) -}}
  {{- fail (printf "%s is %q, which is not a Kubernetes quantity such as 1Gi" (index . 0) (index . 1)) -}}
{{- end -}}
{{- $unit := regexFind `[A-Za-z]*$` $quantity -}}
{{- mulf (trimSuffix $unit $quantity) (get $factors $unit) -}}
{{- end -}}

{{/*
The workers' --memory-budget, once it is known to fit. The flag outranks variables, so the Secret, which the chart cannot
see, cannot raise the budget past this check.
*/}}
{{- define "decocast.memoryBudget" -}}
{{- $text := include "decocast.valuesAsText" . | fromJson -}}
{{- $name := "memoryBudget" -}}
{{- $budget := $text.memoryBudget -}}
{{- with ($text.env).DECOCAST_MEMORY_BUDGET -}}
  {{- $name = "env.DECOCAST_MEMORY_BUDGET" -}}
  {{- $budget = . -}}
{{- end -}}
{{- $bytes := include "decocast.bytesOfSize" (list $name $budget) | float64 -}}

{{- with ((.Values.resources).limits).memory -}}
  {{- $limit := kindIs "string" . | ternary . (toJson .) -}}
  {{- $room := include "decocast.bytesOfQuantity" (list "resources.limits.memory" $limit) | float64 -}}
  {{- $needed := addf $bytes (mul 256 1024 1024) -}}
  {{- /* To the kubelet, a limit of 0 is no limit. */ -}}
  {{- if and $room (lt $room $needed) -}}
    {{- $least := divf $needed (mul 1024 1024) | ceil -}}
    {{- fail (printf "%s is %s and resources.limits.memory is %s, so workers would be OOM-killed: a worker needs its budget and 256 MiB. Raise the limit to %.0fMi, or lower the budget" $name $budget $limit $least) -}}
  {{- end -}}
{{- end -}}

{{- $content := ($text.env).DECOCAST_MAX_CONTENT | default "64MiB" -}}
{{- if lt $bytes (include "decocast.bytesOfSize" (list "env.DECOCAST_MAX_CONTENT" $content) | float64) -}}
  {{- fail (printf "%s is %s and env.DECOCAST_MAX_CONTENT is %s, so workers would not start: the budget must hold the largest content" $name $budget $content) -}}
{{- end -}}
{{- $budget -}}
{{- end -}}
