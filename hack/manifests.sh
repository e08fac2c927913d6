#!/usr/bin/env bash
# Renders kustomize's resources from the Helm chart, so that each object is written once.
set -euo pipefail
cd "$(dirname "$0")/../config"

# render DIRECTORY TEMPLATE [HELM FLAGS]
render() {
  local rendered
  rendered=$(helm template ekspool chart --namespace ekspool-system --show-only "templates/$2.yaml" "${@:3}")
  {
    echo "# Generated from config/chart/templates/$2.yaml by \`make manifests\`."
    grep -v -e '^# Source:' -e '^$' <<<"$rendered"
  } >"$1/$2.yaml"
}

for template in rbac webhooks services deployment disruption-budget; do
  render base "$template"
done
render components/cert-manager certificate --set certManager.enabled=true
render components/monitoring monitoring --set monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true
