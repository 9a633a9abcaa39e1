# A pod that may write ConfigMaps, and starts only once the webhook behind the Service policy-system/policy works.
# The gate uses the pod's own permission for its dry runs. What it reads comes from `rbac`:
#
#   webhook-await rbac service/policy-system/policy --user system:serviceaccount:apps:worker | kubectl apply -f -
#   kubectl apply -n apps -f init-container.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: worker
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: worker
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: worker
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: worker
subjects:
  - kind: ServiceAccount
    name: worker
---
apiVersion: v1
kind: Pod
metadata:
  name: worker
spec:
  serviceAccountName: worker
  initContainers:
    - name: webhook-await
      image: localhost/webhook-await:dev
      # No deadline: the pod stays in Init instead of backing off.
      args: [wait, service/policy-system/policy, --timeout=0]
      env:
        - name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 256Mi}
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
  containers:
    - name: worker
      image: busybox:1.37
      command: [/bin/busybox, sleep, inf]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
