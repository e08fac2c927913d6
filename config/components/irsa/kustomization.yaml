apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # Put your role's ARN here.
  - patch: |-
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        name: ekspool
        namespace: ekspool-system
        annotations:
          eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/ekspool
