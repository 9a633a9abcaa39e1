# For a cert-manager release named cert-manager. Its cainjector writes the caBundle some time after the install.
service:
  name: cert-manager-webhook
  namespace: cert-manager

# A dry run of an Issuer has the API server itself call the webhook.
probe:
  resource: issuers.cert-manager.io
  namespace: cert-manager
