{{- /* Every upgrade makes a new CA, as many charts do. */}}
{{- $name := .Release.Name }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $ca := genCA "example-ca" 365 }}
{{- $cert := genSignedCert $name nil (list $host) 365 $ca }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
stringData:
  tls.crt: {{ quote $cert.Cert }}
  tls.key: {{ quote $cert.Key }}
  policy.rego: |
    package system

    main := {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}

    response := {"uid": input.request.uid, "allowed": false, "status": {"message": "size is above 10"}} if {
      input.request.object.spec.size > 10
    } else := {"uid": input.request.uid, "allowed": true}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  selector:
    app.kubernetes.io/instance: {{ $name }}
  ports:
    - {port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/instance: {{ $name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: {{ $name }}
      annotations:
        checksum/tls: {{ sha256sum $cert.Cert | quote }}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: opa
          image: {{ .Values.image | quote }}
          command: {{ toJson .Values.command }}
          args:
            - run
            - --server
            - --skip-version-check
            - --addr=:8443
            - --tls-cert-file=/config/tls.crt
            - --tls-private-key-file=/config/tls.key
            - /config/policy.rego
          ports:
            - {name: https, containerPort: 8443}
          volumeMounts:
            - {name: config, mountPath: /config}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: config
          secret: {secretName: {{ $name }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ .Values.group }}
webhooks:
  - name: size.{{ .Values.group }}
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      caBundle: {{ b64enc $ca.Cert }}
      service:
        name: {{ $name }}
        namespace: {{ .Release.Namespace }}
    rules:
      - operations: [CREATE, UPDATE]
        apiGroups: [{{ .Values.group | quote }}]
        apiVersions: [v1]
        resources: [widgets]
