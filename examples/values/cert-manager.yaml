# For a cert-manager release named cert-manager. Its cainjector writes the caBundle some time after the install.
service:
  name: cert-manager-webhook
  namespace: cert-manager

# Optional: have the API server itself call the webhook, with a dry run of an Issuer.
probe:
  resource: issuers.cert-manager.io
  namespace: cert-manager
