#!/usr/bin/env bash
# The steps of the release workflow that need no registry.
#   release.sh check VERSION     fails unless the crate, the chart and the kustomize base have VERSION
#   release.sh manifest IMAGE    prints install.yaml, which applies to an empty cluster
set -euo pipefail
cd "$(dirname "$0")/.."

namespace=ekspool-system

check_version() {
  local file line code=0
  while IFS='|' read -r file line; do
    if ! grep --quiet --fixed-strings --line-regexp -- "$line" <(sed 's/^ *//' "$file"); then
      echo "$file does not have the line '$line'" >&2
      code=1
    fi
  done <<LINES
Cargo.toml|version = "$1"
config/chart/Chart.yaml|version: $1
config/chart/Chart.yaml|appVersion: $1
config/base/deployment.yaml|image: ekspool/ekspool:$1
LINES
  return "$code"
}

# The chart has no Namespace, because `helm uninstall` would delete it with the standalone pools that it contains.
print_manifest() {
  printf 'apiVersion: v1\nkind: Namespace\nmetadata:\n  name: %s\n' "$namespace"
  helm template ekspool config/chart --namespace "$namespace" --set-string "image.repository=$1"
}

case $#:${1:-} in
  2:check) check_version "$2" ;;
  2:manifest) print_manifest "$2" ;;
  *)
    echo "usage: release.sh check VERSION | manifest IMAGE" >&2
    exit 2
    ;;
esac
