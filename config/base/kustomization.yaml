apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The Namespace is not listed: `kubectl delete -k` would take the standalone pools in it along.
namespace: ekspool-system
resources:
  - rbac.yaml
  - webhooks.yaml
  - services.yaml
  - deployment.yaml
  - disruption-budget.yaml
