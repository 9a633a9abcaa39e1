{{- $name := .Release.Name }}
{{- $tls := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if or .Values.regenerateCA (not $tls) }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $ca := genCA "example-ca" 365 }}
{{- $cert := genSignedCert $name nil (list $host) 365 $ca }}
{{- $tls = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
type: kubernetes.io/tls
data: {{- toYaml $tls | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-policy
data:
  policy.rego: |
    package system

    main := {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}

    response := {"uid": input.request.uid, "allowed": true} if {
      input.request.object.data.owner
    } else := {"uid": input.request.uid, "allowed": false, "status": {"message": "data.owner is required"}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  selector:
    app.kubernetes.io/name: example-webhook
    app.kubernetes.io/instance: {{ $name }}
  ports:
    - port: 443
      targetPort: https
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: example-webhook
      app.kubernetes.io/instance: {{ $name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: example-webhook
        app.kubernetes.io/instance: {{ $name }}
      annotations:
        checksum/tls: {{ toJson $tls | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      containers:
        - name: opa
          image: {{ .Values.image | quote }}
          command: {{ toJson .Values.command }}
          args:
            - run
            - --server
            - --skip-version-check
            - --addr=:{{ .Values.port }}
            - --tls-cert-file=/tls/tls.crt
            - --tls-private-key-file=/tls/tls.key
            - /policy/policy.rego
          ports:
            - name: https
              containerPort: {{ .Values.port }}
          {{- if .Values.readinessProbe }}
          readinessProbe:
            tcpSocket: {port: https}
            periodSeconds: 1
            timeoutSeconds: 5
          {{- end }}
          volumeMounts:
            - {name: tls, mountPath: /tls}
            - {name: policy, mountPath: /policy}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: tls
          secret: {secretName: {{ $name }}}
        - name: policy
          configMap: {name: {{ $name }}-policy}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $name }}.{{ .Release.Namespace }}
webhooks:
  - name: {{ $name }}.{{ .Release.Namespace }}.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      caBundle: {{ get $tls "ca.crt" }}
      service:
        name: {{ $name }}
        namespace: {{ .Release.Namespace }}
    rules:
      - operations: [CREATE, UPDATE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
    objectSelector:
      matchLabels:
        example.com/checked: "true"
    {{- with .Values.checkedNamespace }}
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ . }}
    {{- end }}
