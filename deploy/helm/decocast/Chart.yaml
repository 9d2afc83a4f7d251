apiVersion: v2
name: decocast
description: Makes content publishes live on every pod of a deco site, and keeps them so
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
