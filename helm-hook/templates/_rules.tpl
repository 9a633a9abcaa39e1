{{/*
The least that the gate reads for its targets, as JSON: lists of rules by namespace, with "" for the cluster.
`webhook-await rbac` prints the same, and a test compares the two.
*/}}
{{- define "helm-hook.rules" -}}
{{- $targets := (include "helm-hook.targets" . | fromJson).list -}}
{{- $read := list "list" "watch" -}}
{{- $registries := dict
  "vwc" (list "admissionregistration.k8s.io" "validatingwebhookconfigurations")
  "mwc" (list "admissionregistration.k8s.io" "mutatingwebhookconfigurations")
  "crd" (list "apiextensions.k8s.io" "customresourcedefinitions")
  "apiservice" (list "apiregistration.k8s.io" "apiservices") -}}
{{- $kinds := list -}}
{{- range $targets }}{{ $kinds = append $kinds .kind | uniq }}{{ end -}}

{{- /* Only the API server's counters show a call to a webhook that fails open. */ -}}
{{- $metrics := .Values.rbac.metrics -}}
{{- if not (kindIs "bool" $metrics) -}}
  {{- $metrics = and (include "helm-hook.needsDryRuns" .) (or .Values.probe.resource .Values.require) -}}
{{- end -}}

{{- /* Each grant is (list NAMESPACE VERBS GROUP RESOURCES NAMES). */ -}}
{{- $grants := list -}}

{{- /* No selector finds a configuration by its Service, so that takes the whole list. */ -}}
{{- $whole := list -}}
{{- if or (has "service" $kinds) (has "all" $kinds) -}}
  {{- $whole = keys $registries -}}
{{- else if or (has "selector" $kinds) .Values.probe.resource $metrics -}}
  {{- $whole = list "vwc" "mwc" -}}
{{- end -}}
{{- range $kind, $registry := $registries -}}
  {{- $names := list -}}
  {{- range $targets }}{{ if eq .kind $kind }}{{ $names = append $names .name }}{{ end }}{{ end -}}
  {{- if has $kind $whole -}}
    {{- $grants = append $grants (list "" $read (first $registry) (rest $registry) list) -}}
  {{- else if $names -}}
    {{- $grants = append $grants (list "" $read (first $registry) (rest $registry) $names) -}}
  {{- end -}}
{{- end -}}

{{- /* Leases count the API servers behind one address. Some providers refuse a Role in kube-system. */ -}}
{{- if or .Values.probe.resource $metrics -}}
  {{- $grants = append $grants (list "" (list "list") "coordination.k8s.io" (list "leases") list) -}}
{{- end -}}

{{- /* To build a probe that the webhook's rules and selectors match. */ -}}
{{- if without $kinds "apiservice" -}}
  {{- $grants = append $grants (list "" (list "get") "apiextensions.k8s.io" (list "customresourcedefinitions") list) -}}
  {{- $grants = append $grants (list "" $read "" (list "namespaces") list) -}}
{{- end -}}

{{- /* Only a Service target says beforehand where the backend is. */ -}}
{{- $anywhere := without $kinds "service" -}}
{{- $backends := dict -}}
{{- if $anywhere }}{{ $_ := set $backends "" list }}{{ end -}}
{{- range $targets -}}
  {{- if eq .kind "service" -}}
    {{- $address := printf "%s:%d" .name (int $.Values.service.port) -}}
    {{- $names := list (printf "https:%s" $address) (printf "http:%s" $address) -}}
    {{- $grants = append $grants (list .namespace (list "get") "" (list "services/proxy") $names) -}}
    {{- if not $anywhere -}}
      {{- $_ := set $backends .namespace (append (get $backends .namespace | default list) .name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range $namespace, $services := $backends -}}
  {{- $grants = concat $grants (list
    (list $namespace $read "" (list "services") $services)
    (list $namespace $read "" (list "pods" "events") list)
    (list $namespace $read "discovery.k8s.io" (list "endpointslices") list)
    (list $namespace $read "apps" (list "deployments" "replicasets" "statefulsets" "daemonsets") list)
    (list $namespace $read "networking.k8s.io" (list "networkpolicies") list)) -}}
{{- end -}}

{{- /* The API servers' own addresses, so that each can be asked. */ -}}
{{- if not (or $anywhere (hasKey $backends "default")) -}}
  {{- $grants = append $grants (list "default" $read "discovery.k8s.io" (list "endpointslices") list) -}}
{{- end -}}

{{- $rules := dict -}}
{{- range $grants -}}
  {{- $rule := dict "verbs" (index . 1) "apiGroups" (list (index . 2)) "resources" (index . 3) -}}
  {{- with index . 4 }}{{ $_ := set $rule "resourceNames" . }}{{ end -}}
  {{- $_ := set $rules (first .) (append (get $rules (first .) | default list) $rule) -}}
{{- end -}}
{{- if $metrics -}}
  {{- $_ := set $rules "" (append (get $rules "") (dict "verbs" (list "get") "nonResourceURLs" (list "/metrics"))) -}}
{{- end -}}
{{- toJson $rules -}}
{{- end -}}
