{{/* probe.resource as JSON, {"list": [{"apiGroups", "resources"}]}: the start of a rule for each resource. */}}
{{- define "helm-hook.probeResources" -}}
{{- $list := list -}}
{{- range splitList "," .Values.probe.resource | compact -}}
  {{- $parts := splitList "." . -}}
  {{- $list = append $list (dict "apiGroups" (list (rest $parts | join ".")) "resources" (list (first $parts))) -}}
{{- end -}}
{{- toJson (dict "list" $list) -}}
{{- end -}}

{{/* Not empty if the gate is to earn the proof `called` with dry runs. An APIService needs none. */}}
{{- define "helm-hook.needsDryRuns" -}}
{{- if not (has .Values.require (list "direct" "routed")) -}}
{{- range (include "helm-hook.targets" . | fromJson).list }}{{ if ne .kind "apiservice" }}true{{ end }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* Refuses values that would give a gate that cannot earn its proof, or an account that can really write. */}}
{{- define "helm-hook.checkProof" -}}
{{- if and .Values.enabled .Values.rbac.create -}}
  {{- $doesOtherWork := or (not .Values.serviceAccount.create) (eq .Values.mode "init-container") -}}
  {{- if and (include "helm-hook.needsDryRuns" .) (not .Values.probe.resource) (not (and $doesOtherWork .Values.require)) -}}
    {{- fail "helm-hook: set probe.resource to a resource that the webhook's rules cover, such as configmaps or issuers.cert-manager.io, so that the gate can have the API server call it in a dry run. Or accept a weaker proof, which misses a proxy before the API server: require=routed for Services, or require=direct" -}}
  {{- end -}}
  {{- if and .Values.probe.resource .Values.rbac.policy (semverCompare "<1.30-0" .Capabilities.KubeVersion.Version) -}}
    {{- fail (printf "helm-hook: probe.resource grants create, and Kubernetes %s has no ValidatingAdmissionPolicy to confine that to dry runs. Set rbac.policy=false to grant real creates, or leave out probe.resource and set require=routed. With helm template, pass --kube-version" .Capabilities.KubeVersion.Version) -}}
  {{- end -}}
{{- end -}}
{{- end -}}
