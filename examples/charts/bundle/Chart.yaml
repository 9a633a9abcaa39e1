apiVersion: v2
name: bundle
description: A CRD, its webhook and an object of that kind in one release, which installs under `webhook-await run`
version: 0.1.0
