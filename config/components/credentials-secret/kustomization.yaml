apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # The Secret's key "credentials" is an AWS credentials file.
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
                env:
                  - name: AWS_SHARED_CREDENTIALS_FILE
                    value: /etc/ekspool/aws/credentials
                volumeMounts:
                  - name: aws
                    mountPath: /etc/ekspool/aws
                    readOnly: true
            volumes:
              - name: aws
                secret:
                  secretName: ekspool-aws
