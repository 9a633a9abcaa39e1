{{- /* RBAC cannot grant a dry run without the real verb, so this takes the real verb back. */}}
{{- $served := semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
{{- if and .Values.enabled .Values.rbac.create .Values.rbac.policy .Values.probe.resource $served }}
{{- $name := include "helm-hook.qualifiedName" . }}
{{- $user := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "helm-hook.serviceAccountName" .) }}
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
      {{- $probe := include "helm-hook.probeResource" . | fromJson }}
      - operations: [CREATE]
        apiGroups: [{{ quote $probe.group }}]
        apiVersions: ["*"]
        resources: [{{ quote $probe.plural }}]
      {{- end }}
  matchConditions:
    - name: webhook-await
      expression: {{ printf "request.userInfo.username == %q" $user | toJson }}
  validations:
    - expression: has(request.dryRun) && request.dryRun
      message: this account may only make dry runs
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name | quote }}
  {{- include "helm-hook.metadata" (list . -2 dict) | nindent 2 }}
spec:
  policyName: {{ $name | quote }}
  validationActions: [Deny]
{{- end }}
