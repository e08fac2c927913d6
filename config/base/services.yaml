# Generated from config/chart/templates/services.yaml by `make manifests`.
---
apiVersion: v1
kind: Service
metadata:
  name: ekspool-metrics
  namespace: ekspool-system
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
    app.kubernetes.io/component: metrics
spec:
  selector:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
---
apiVersion: v1
kind: Service
metadata:
  name: ekspool-webhook
  namespace: ekspool-system
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
    app.kubernetes.io/component: webhook
spec:
  selector:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
