# For an ingress-nginx release named ingress-nginx. A hook of weight 0 patches its caBundle in, so when both
# charts are dependencies of one release the gate's weight must stay above that.
service:
  name: ingress-nginx-controller-admission
  namespace: ingress-nginx
hook:
  weight: 10
probe:
  resource: ingresses.networking.k8s.io
  namespace: ingress-nginx
