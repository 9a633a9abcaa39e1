{{- define "helm-hook.image" -}}
{{- $image := .Values.image -}}
{{- $registry := $image.registry -}}
{{- /* A repository that begins with a host needs no default registry. One that was set is a mirror, and stays. */ -}}
{{- if and (eq (toString $registry) .Chart.Annotations.defaultRegistry) (regexMatch "^(localhost|[^/]*[.:][^/]*)/" $image.repository) -}}
  {{- $registry = "" -}}
{{- end -}}
{{- $name := list ((.Values.global).imageRegistry | default $registry) $image.repository | compact | join "/" -}}
{{- if $image.digest -}}
{{- printf "%s@%s" $name $image.digest -}}
{{- else -}}
{{- printf "%s:%s" $name (include "helm-hook.text" $image.tag | default .Chart.AppVersion) -}}
{{- end -}}
{{- end -}}

{{/*
The gate as an item of a pod's `initContainers`, and the Job's one container. A parent chart calls it with this
chart's context: include "helm-hook.initContainer" .Subcharts.ALIAS
*/}}
{{- define "helm-hook.initContainer" -}}
{{- if .Values.enabled -}}
{{- $name := .Chart.Name | lower | replace "_" "-" -}}
- name: {{ $name | quote }}
  image: {{ include "helm-hook.image" . | quote }}
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  args:
    - wait
    {{- range (include "helm-hook.targets" . | fromJson).list }}
    - {{ toJson .argument }}
    {{- end }}
    - --timeout={{ .Values.timeout }}
    {{- if ne .Values.onTimeout "fail" }}
    - --on-timeout={{ .Values.onTimeout }}
    {{- end }}
    {{- with .Values.require }}
    - --require={{ . }}
    {{- end }}
    {{- range splitList "," .Values.probe.resource | compact }}
    - --probe-resource={{ . }}
    {{- end }}
    {{- with include "helm-hook.expand" (list . .Values.probe.namespace) }}
    - {{ printf "--probe-namespace=%s" . | toJson }}
    {{- end }}
    {{- if .Values.probe.objects }}
    - --probe=/probes/objects.yaml
    {{- end }}
    {{- if ne .Values.probe.expect "answer" }}
    - --expect={{ .Values.probe.expect }}
    {{- end }}
    {{- range .Values.extraArgs }}
    - {{ include "helm-hook.text" . | toJson }}
    {{- end }}
  env:
    - name: POD_NAME
      valueFrom:
        fieldRef:
          fieldPath: metadata.name
    {{- range .Values.extraEnv }}
    - {{ hasKey . "value" | ternary (set (omit . "value") "value" (include "helm-hook.text" .value)) . | toJson }}
    {{- end }}
  terminationMessagePolicy: FallbackToLogsOnError
  {{- with .Values.resources }}
  resources: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with .Values.securityContext }}
  securityContext: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- if .Values.probe.objects }}
  volumeMounts:
    - name: {{ $name }}-probes
      mountPath: /probes
      readOnly: true
  {{- end }}
{{- end -}}
{{- end -}}

{{/* The items of `volumes` that the container needs: none without probe.objects. */}}
{{- define "helm-hook.volumes" -}}
{{- if and .Values.enabled .Values.probe.objects -}}
- name: {{ .Chart.Name | lower | replace "_" "-" }}-probes
  configMap:
    name: {{ include "helm-hook.fullname" . | quote }}
{{- end -}}
{{- end -}}
