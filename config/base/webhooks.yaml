# Generated from config/chart/templates/webhooks.yaml by `make manifests`.
---
# Intentionally empty: the operator writes the entries, and uninstalling removes them.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: ekspool
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
---
# Its name sorts before CAPA's. It has entries only while CAPA serves a newer API version.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: 0-ekspool
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
---
# Intentionally empty: the operator writes the entries, and uninstalling removes them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: ekspool
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
