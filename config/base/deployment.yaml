# Generated from config/chart/templates/deployment.yaml by `make manifests`.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ekspool
  namespace: ekspool-system
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
spec:
  replicas: 2
  # The webhooks fail closed, so an upgrade keeps every replica until its successor is ready.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: ekspool
      app.kubernetes.io/instance: ekspool
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: ekspool
        app.kubernetes.io/name: ekspool
    spec:
      serviceAccountName: ekspool
      # The preStop pause, and up to 25 s for the operator to finish its reconciles.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: ekspool
              app.kubernetes.io/instance: ekspool
      initContainers:
        - name: crds
          image: ekspool/ekspool:0.1.0
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 64Mi
          args: [crds, install]
      containers:
        - name: manager
          image: ekspool/ekspool:0.1.0
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 64Mi
          args:
            - run
            - --name=ekspool
            - --claim=labelled
            - --identity-namespace=capa-system
            - --log-format=json
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: webhook
              containerPort: 9443
            - name: metrics
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
          # Keep serving admission until this pod is removed from the Service's endpoints.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
