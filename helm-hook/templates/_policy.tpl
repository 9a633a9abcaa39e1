{{/* RBAC cannot grant a dry run without the real verb, so this takes the real verb back. */}}
{{- define "helm-hook.policy" -}}
{{- $name := include "helm-hook.qualifiedName" . }}
{{- $user := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "helm-hook.serviceAccountName" .) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name | quote }}
  {{- include "helm-hook.metadata" (list . -2 dict) | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- if .Values.serviceAccount.create }}
      {{- /* Not "*": CONNECT would block the Service proxy. */}}
      - operations: [CREATE, UPDATE, DELETE]
        apiGroups: ["*"]
        apiVersions: ["*"]
        resources: ["*/*"]
      {{- else }}
      {{- /* An existing account may have other work, so confine only what this chart grants. */}}
      {{- range (include "helm-hook.probeResources" . | fromJson).list }}
      - {{ merge . (dict "operations" (list "CREATE") "apiVersions" (list "*")) | toJson }}
      {{- end }}
      {{- end }}
  matchConditions:
    - name: webhook-await
      expression: {{ printf "request.userInfo.username == %q" $user | toJson }}
  validations:
    - expression: has(request.dryRun) && request.dryRun
      message: this account may only make dry runs
{{- end -}}

{{- define "helm-hook.policyBinding" -}}
{{- $name := include "helm-hook.qualifiedName" . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name | quote }}
  {{- include "helm-hook.metadata" (list . -2 dict) | nindent 2 }}
spec:
  policyName: {{ $name | quote }}
  validationActions: [Deny]
{{- end -}}
