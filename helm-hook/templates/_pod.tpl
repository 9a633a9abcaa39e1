{{/* The pod's labels and annotations, as JSON. A mesh's sidecar would keep it from ending. */}}
{{- define "helm-hook.podMetadata" -}}
{{- $global := .Values.global | default dict -}}
{{- $labels := list $global.podLabels (include "helm-hook.labels" . | fromJson) (dict "sidecar.istio.io/inject" "false") .Values.podLabels -}}
{{- if .Values.networkPolicy.enabled }}{{ $labels = append $labels (include "helm-hook.podSelector" . | fromJson) }}{{ end -}}
{{- $annotations := list $global.podAnnotations (dict "linkerd.io/inject" "disabled") .Values.podAnnotations -}}
{{- toJson (dict
  "labels" (include "helm-hook.strings" $labels | fromJson)
  "annotations" (include "helm-hook.strings" $annotations | fromJson)) -}}
{{- end -}}

{{/* The label that tells this gate's pod from that of another alias, as JSON. */}}
{{- define "helm-hook.podSelector" -}}
{{- toJson (dict "webhook-await/gate" (include "helm-hook.fullname" .)) -}}
{{- end -}}

{{/* The fields of the pod's spec that a parent's global values feed too. */}}
{{- define "helm-hook.placement" -}}
{{- $global := .Values.global | default dict -}}
{{- $secrets := list -}}
{{- range concat ($global.imagePullSecrets | default list) (.Values.imagePullSecrets | default list) -}}
  {{- $secrets = append $secrets (kindIs "string" . | ternary (dict "name" .) .) -}}
{{- end -}}
{{- /* Some charts keep presets of their own under global.affinity, such as `podAntiAffinity: soft`. */ -}}
{{- $affinity := dict -}}
{{- range $kind, $terms := $global.affinity -}}
  {{- if contains "DuringExecution" (toJson $terms) }}{{ $_ := set $affinity $kind $terms }}{{ end -}}
{{- end -}}
{{- $fields := dict
  "imagePullSecrets" (uniq $secrets)
  "nodeSelector" (include "helm-hook.strings" (list $global.nodeSelector .Values.nodeSelector) | fromJson)
  "tolerations" (concat ($global.tolerations | default list) (.Values.tolerations | default list) | uniq)
  "affinity" (.Values.affinity | default $affinity)
  "priorityClassName" (.Values.priorityClassName | default $global.priorityClassName) -}}
{{- range $field, $value := $fields }}{{ if not $value }}{{ $_ := unset $fields $field }}{{ end }}{{ end -}}
{{- with $fields }}{{ toYaml . }}{{ end -}}
{{- end -}}

{{- define "helm-hook.podSpec" -}}
restartPolicy: Never
serviceAccountName: {{ include "helm-hook.serviceAccountName" . | quote }}
automountServiceAccountToken: true
enableServiceLinks: false
containers: {{- include "helm-hook.initContainer" . | nindent 2 }}
{{- with include "helm-hook.volumes" . }}
volumes: {{- . | nindent 2 }}
{{- end }}
{{- with .Values.podSecurityContext }}
securityContext: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with include "helm-hook.placement" . }}
{{ . }}
{{- end }}
{{- end -}}
