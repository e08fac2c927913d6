#!/usr/bin/env bash
# Installs the chart, points it at the AWS simulator, runs the core scenarios, upgrades it and uninstalls it.
# Run it with `make install-test`, which builds the binaries.
#
# Usage: install-test.sh kind|sandbox SCENARIO_COMMAND...
#   kind       builds the image and runs it on kind; needs Docker on Linux
#   sandbox    runs the chart's pods as processes
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ $# -lt 2 || ! $1 =~ ^(kind|sandbox)$ ]]; then
  echo "usage: install-test.sh kind|sandbox SCENARIO_COMMAND..." >&2
  exit 2
fi
cluster_type=$1
shift
sandbox=${SANDBOX:?must be the path of the sandbox program}
ekspool=${CARGO_TARGET_DIR:-target}/debug/ekspool
namespace='ekspool-system'
kind_cluster=ekspool-install-test-$$
work_directory=$(mktemp -d)
process_ids=()

# No command may reach the caller's cluster or AWS account.
unset "${!AWS_@}" "${!HELM_KUBE@}"
export KUBECONFIG=$work_directory/kubeconfig AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
export AWS_REGION=us-east-1 AWS_DEFAULT_REGION=us-east-1 AWS_ACCESS_KEY_ID=AKIAUSER AWS_SECRET_ACCESS_KEY=sandbox
export AWS_EC2_METADATA_DISABLED=true AWS_PAGER=''

print_step() { printf '\n# %s\n' "$1"; }

exit_with_error() {
  echo "install-test: $*" >&2
  exit 1
}

clean_up() {
  local code=$?
  set +e
  if ((code != 0)) && [[ -s $KUBECONFIG ]]; then
    kubectl get awsmanagedmachinepools --all-namespaces --output yaml
    kubectl --namespace "$namespace" describe deployments,pods
    kubectl --namespace "$namespace" logs --selector app.kubernetes.io/name=ekspool --all-containers --tail=200 --prefix
  fi
  ((${#process_ids[@]} == 0)) || kill "${process_ids[@]}"
  wait
  ((code == 0)) || tail -n 200 "$work_directory"/*.log
  [[ $cluster_type != kind ]] || kind delete cluster --name "$kind_cluster"
  rm -rf "$work_directory"
  exit "$code"
}
trap clean_up EXIT

# start_component FILE SUBCOMMAND [FLAG...]: runs `sandbox SUBCOMMAND` in the background until it has written FILE.
start_component() {
  "$sandbox" "${@:2}" "$1" >"$work_directory/$2.log" 2>&1 &
  process_ids+=($!)
  until [[ -e $1 ]]; do
    kill -0 $! 2>/dev/null || exit_with_error "sandbox $2 exited before it was ready"
    sleep 0.2
  done
}

start_kind() {
  local gateways
  docker build --tag ekspool/ekspool:before --tag ekspool/ekspool:after .
  kind create cluster --name "$kind_cluster" --wait 2m
  kind load docker-image ekspool/ekspool:before ekspool/ekspool:after --name "$kind_cluster"
  # The host's IPv4 address on kind's bridge network.
  gateways=$(docker network inspect kind --format '{{range .IPAM.Config}}{{println .Gateway}}{{end}}')
  simulator_address=$(grep --max-count=1 --fixed-strings . <<<"$gateways")
}

# deploy_chart IMAGE_TAG [HELM_FLAG...]
deploy_chart() {
  helm upgrade --install ekspool config/chart --namespace "$namespace" --wait --timeout 5m \
    --values "$work_directory/values.yaml" --set "image.tag=$1" "${@:2}"
}

# wait_for_size COUNT
wait_for_size() {
  kubectl --namespace default wait awsmmp web --for="jsonpath={.status.replicas}=$1" --timeout=3m
  kubectl --namespace default wait awsmmp web --for=condition=UpToDate --timeout=3m
}

list_mutations() {
  curl --fail --silent --show-error --noproxy '*' "$AWS_ENDPOINT_URL/_sim/calls" |
    python3 -c 'import json, sys; print(*(call["action"] for call in json.load(sys.stdin) if call["mutating"]))'
}

print_step "Start the cluster ($cluster_type) and the AWS simulator"
simulator_address=127.0.0.1
if [[ $cluster_type == kind ]]; then start_kind; else start_component "$KUBECONFIG" cluster; fi
start_component "$work_directory/aws-url" aws --address "$simulator_address"
AWS_ENDPOINT_URL=$(<"$work_directory/aws-url")
export AWS_ENDPOINT_URL

print_step "Install the chart"
cat >"$work_directory/values.yaml" <<YAML
image: {pullPolicy: Never}
standaloneNamespaces: [{name: default}]
aws: {region: $AWS_REGION, credentialsSecret: ekspool-aws}
extraEnv:
  - {name: AWS_ENDPOINT_URL, value: "$AWS_ENDPOINT_URL"}
  - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
# The simulator finishes an operation in seconds, and its EKS cluster has no API server to drain.
extraArgs: [--settle=1s, --poll=1s, --creation-poll-delay=1s, --instance-poll=1s, --drain-connect-timeout=0s]
YAML
kubectl create namespace "$namespace"
# The simulator allows this access key only what the shipped IAM policies allow.
kubectl --namespace "$namespace" create secret generic ekspool-aws \
  --from-literal=credentials=$'[default]\naws_access_key_id=AKIAOPERATOR\naws_secret_access_key=sandbox\n'
deploy_chart before
"$ekspool" doctor --namespace default

print_step "Run the core scenarios"
E2E_EKS_CLUSTER=demo E2E_NAMESPACE=default E2E_WITHOUT_CLUSTER_ACCESS=1 "$@"

print_step "Upgrade over a live pool"
kubectl --namespace default apply --filename - <<YAML
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata: {name: web}
spec:
  eksClusterName: demo
  eksNodegroupName: web
  scaling: {minSize: 1, maxSize: 3, desiredSize: 1}
  awsLaunchTemplate: {userData: {script: echo hello}}
YAML
wait_for_size 1
expected_mutations="$(list_mutations) UpdateNodegroupConfig"
deploy_chart after --set watchNamespace=default
kubectl --namespace "$namespace" rollout status deployment/ekspool --timeout=3m
kubectl --namespace default patch awsmmp web --type=merge --patch '{"spec": {"scaling": {"desiredSize": 2}}}'
wait_for_size 2

print_step "Uninstall, and release the pool"
helm uninstall ekspool --namespace "$namespace" --wait --cascade foreground
"$ekspool" release web --delete --namespace default
aws eks describe-nodegroup --cluster-name demo --nodegroup-name web --query nodegroup.status
mutations=$(list_mutations)
[[ $mutations == "$expected_mutations" ]] ||
  exit_with_error "expected the AWS mutations [$expected_mutations], got [$mutations]"
print_step "Passed"
