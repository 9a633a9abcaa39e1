# The API group of the CRD.
group: bundle.example.com

# The size of the release's own Widget. The webhook denies one above 10.
size: 3

image: openpolicyagent/opa:1.17.0-static
command: [/opa]
