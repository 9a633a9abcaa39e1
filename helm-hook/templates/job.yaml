{{- if and .Values.enabled (eq .Values.mode "argocd") (eq .Values.argocd.kind "Pod") }}
{{- /* Argo CD reports a failed pod with its last words, and a failed Job only with "backoff limit". */}}
{{- $pod := include "helm-hook.podMetadata" . | fromJson }}
{{- $hook := include "helm-hook.metadata" (list . 0 .Values.job.annotations) | fromYaml }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "helm-hook.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  {{- mergeOverwrite $hook $pod | toYaml | nindent 2 }}
spec: {{- include "helm-hook.podSpec" . | nindent 2 }}
{{- else if and .Values.enabled (not (has .Values.mode (list "init-container" "watch"))) }}
{{- $name := include "helm-hook.fullname" . }}
{{- if eq .Values.mode "job" }}
{{- /* A Job is immutable and runs once, so each revision, and each change, gets a new one. */}}
{{- $inputs := list .Release.Revision .Chart.Version .Chart.AppVersion .Values }}
{{- $name = printf "%s-%s" $name (toJson $inputs | sha256sum | trunc 8) }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "helm-hook.metadata" (list . 0 .Values.job.annotations) | nindent 2 }}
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
  {{- with .Values.job.ttlSecondsAfterFinished }}
  ttlSecondsAfterFinished: {{ int . }}
  {{- end }}
  template:
    metadata: {{- include "helm-hook.podMetadata" . | fromJson | toYaml | nindent 6 }}
    spec: {{- include "helm-hook.podSpec" . | nindent 6 }}
{{- end }}
{{- include "helm-hook.checkProof" . }}
