# Generated from config/chart/templates/certificate.yaml by `make manifests`.
---
# A long-lived CA keeps ca.crt the same while the replicas pick up a renewed certificate at different times.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: ekspool-ca
  namespace: ekspool-system
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
spec:
  isCA: true
  commonName: ekspool-ca
  secretName: ekspool-ca
  duration: 87600h
  issuerRef:
    name: ekspool-self-signed
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: ekspool-webhook
  namespace: ekspool-system
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
spec:
  secretName: ekspool-webhook-tls
  dnsNames:
    - ekspool-webhook.ekspool-system.svc
  issuerRef:
    name: ekspool-ca
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: ekspool-self-signed
  namespace: ekspool-system
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: ekspool-ca
  namespace: ekspool-system
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
spec:
  ca:
    secretName: ekspool-ca
