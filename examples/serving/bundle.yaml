# One file in the shape of Knative Serving's install: a kind, the webhooks that default and check it,
# their server, and an object of that kind. `render` fills in the ${VARIABLES}.
apiVersion: v1
kind: Namespace
metadata:
  name: ${NAMESPACE}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: images.caching.example.com
spec:
  group: caching.example.com
  scope: Namespaced
  names: {kind: Image, plural: images}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [image]
              properties:
                image: {type: string}
                pullPolicy: {type: string}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: defaulting.serving.example.com
webhooks:
  - name: defaulting.serving.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      caBundle: ${CERTIFICATE}
      service: {namespace: "${NAMESPACE}", name: webhook, path: /v0/data/serving/defaulting}
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [caching.example.com], apiVersions: [v1], resources: [images]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: config.serving.example.com
webhooks:
  - name: config.serving.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      caBundle: ${CERTIFICATE}
      service: {namespace: "${NAMESPACE}", name: webhook, path: /v0/data/serving/config}
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}
    objectSelector:
      matchLabels: {app.kubernetes.io/part-of: example-serving}
---
# The webhook checks this ConfigMap, and cannot start without it: it must go before the configuration.
apiVersion: v1
kind: ConfigMap
metadata:
  name: config-webhook
  namespace: ${NAMESPACE}
  labels: {app.kubernetes.io/part-of: example-serving}
data:
  policy.rego: |
    package serving

    reply(fields) := {
      "apiVersion": "admission.k8s.io/v1",
      "kind": "AdmissionReview",
      "response": object.union({"uid": input.request.uid, "allowed": true}, fields),
    }

    patch := [{"op": "add", "path": "/spec/pullPolicy", "value": "IfNotPresent"}]

    defaulting := reply({}) if {
      input.request.object.spec.pullPolicy
    } else := reply({"patchType": "JSONPatch", "patch": base64.encode(json.marshal(patch))})

    config := reply({"allowed": false, "status": {"message": "timeout-seconds must be a number"}}) if {
      seconds := input.request.object.data["timeout-seconds"]
      not regex.match(`^[0-9]+$`, seconds)
    } else := reply({})
---
# These two must wait until the webhook works.
apiVersion: v1
kind: ConfigMap
metadata:
  name: config-defaults
  namespace: ${NAMESPACE}
  labels: {app.kubernetes.io/part-of: example-serving}
data:
  timeout-seconds: "300"
---
apiVersion: caching.example.com/v1
kind: Image
metadata:
  name: queue-proxy
  namespace: ${NAMESPACE}
spec:
  image: registry.example.com/queue-proxy:1
---
apiVersion: v1
kind: Secret
metadata:
  name: webhook-certs
  namespace: ${NAMESPACE}
type: kubernetes.io/tls
data:
  tls.crt: ${CERTIFICATE}
  tls.key: ${KEY}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: webhook
  namespace: ${NAMESPACE}
spec:
  selector:
    matchLabels: {app: webhook}
  template:
    metadata:
      labels: {app: webhook}
      annotations: {checksum/certificate: "${CHECKSUM}"}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      containers:
        - name: webhook
          image: ${IMAGE}
          command: ["${COMMAND}"]
          args:
            - run
            - --server
            - --skip-version-check
            - --addr=:8443
            - --tls-cert-file=/certs/tls.crt
            - --tls-private-key-file=/certs/tls.key
            - /config/policy.rego
          ports:
            - {name: https, containerPort: 8443}
          volumeMounts:
            - {name: certs, mountPath: /certs}
            - {name: config, mountPath: /config}
      volumes:
        - name: certs
          secret: {secretName: webhook-certs}
        - name: config
          configMap: {name: config-webhook}
---
apiVersion: v1
kind: Service
metadata:
  name: webhook
  namespace: ${NAMESPACE}
spec:
  selector: {app: webhook}
  ports:
    - {port: 443, targetPort: https}
