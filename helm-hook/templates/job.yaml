{{- if and .Values.enabled (ne .Values.mode "init-container") }}
{{- $name := include "helm-hook.fullname" . }}
{{- if eq .Values.mode "job" }}
{{- /* A Job is immutable and runs once, so each revision, and each change, gets a new one. */}}
{{- $inputs := list .Release.Revision .Chart.Version .Chart.AppVersion .Values }}
{{- $name = printf "%s-%s" $name (toJson $inputs | sha256sum | trunc 8) }}
{{- end }}
{{- /* A mesh's sidecar would keep the Job from ending. */}}
{{- $labels := list (include "helm-hook.labels" . | fromJson) (dict "sidecar.istio.io/inject" "false") .Values.podLabels }}
{{- $annotations := list (dict "linkerd.io/inject" "disabled") .Values.podAnnotations }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "helm-hook.metadata" (list . 0 dict) | nindent 2 }}
spec:
  {{- /* The gate retries and keeps its own deadline. activeDeadlineSeconds would delete the pod, and its log with it. */}}
  backoffLimit: 0
  {{- if semverCompare ">=1.26-0" .Capabilities.KubeVersion.Version }}
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
  {{- end }}
  template:
    metadata:
      labels: {{- include "helm-hook.strings" $labels | fromJson | toYaml | nindent 8 }}
      annotations: {{- include "helm-hook.strings" $annotations | fromJson | toYaml | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ include "helm-hook.serviceAccountName" . | quote }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      containers: {{- include "helm-hook.initContainer" . | nindent 8 }}
      {{- with include "helm-hook.volumes" . }}
      volumes: {{- . | nindent 8 }}
      {{- end }}
      {{- with concat ((.Values.global).imagePullSecrets | default list) .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - {{ kindIs "string" . | ternary (dict "name" .) . | toJson }}
        {{- end }}
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
