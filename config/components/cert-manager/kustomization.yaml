apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - certificate.yaml
patches:
  - target: {kind: Deployment, name: ekspool}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --webhook-cert-dir=/etc/ekspool/tls
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: ekspool
        namespace: ekspool-system
      spec:
        template:
          spec:
            containers:
              - name: manager
                volumeMounts:
                  - name: tls
                    mountPath: /etc/ekspool/tls
                    readOnly: true
            volumes:
              - name: tls
                secret:
                  secretName: ekspool-webhook-tls
