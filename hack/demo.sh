#!/usr/bin/env bash
# Creates, rolls out, replaces and deletes pools in the sandbox. Run it with `make demo`, which builds the binaries.
set -euo pipefail
cd "$(dirname "$0")/.."

sandbox=${CARGO_TARGET_DIR:-target}/debug/examples/sandbox
template=lt-0abcd1234efgh5678
work_directory=$(mktemp -d)
bold='' plain=''
if [[ -t 1 ]]; then bold=$'\e[1m' plain=$'\e[0m'; fi

print_step() { printf '\n%s# %s%s\n' "$bold" "$1" "$plain"; }
# Prints a command line and runs it. The optional second argument is the expected exit code.
run_command() {
  local code=0
  printf '$ %s\n' "$1"
  eval "$1" || code=$?
  [[ $code == "${2:-0}" ]] || { echo "the demo failed: expected exit code ${2:-0}, got $code" >&2; exit 1; }
}

if [[ -e .sandbox/env ]]; then
  echo "a sandbox is already running, and the demo needs a new one: run \`make down\` first" >&2
  exit 1
fi
trap 'cd "$OLDPWD"; "$sandbox" down >/dev/null; rm -rf "$work_directory"' EXIT
print_step "Start a real Kubernetes API server, a simulated AWS and the operator"
"$sandbox" up >/dev/null
# shellcheck source=/dev/null
source .sandbox/env
cp examples/byo-template.yaml "$work_directory/pool.yaml"
sed 's/soak: .*/soak: 0s/' examples/graviton.yaml >"$work_directory/graviton.yaml"
cd "$work_directory"
export AWS_PAGER=''

print_step "This launch template is managed outside ekspool, for example by Terraform"
describe_versions="aws ec2 describe-launch-template-versions --launch-template-id $template"
run_command "$describe_versions --query 'LaunchTemplateVersions[].[VersionNumber,LaunchTemplateData.InstanceType]' --output text | sort"
eval "$describe_versions" --query "'sort_by(LaunchTemplateVersions,&VersionNumber)'" >before.json

print_step "Create a pool that uses version 3 of the template"
run_command "sed -n '3,13p' pool.yaml"
run_command "kubectl apply -f pool.yaml"
run_command "kubectl wait awsmmp web --for=condition=UpToDate --timeout=2m"
run_command "kubectl get awsmmp"
run_command "aws eks describe-nodegroup --cluster-name demo --nodegroup-name default_web --query nodegroup.launchTemplate"

print_step "Preview a change: plan shows whether it replaces nodes"
run_command "sed -i.old 's/versionNumber: 3/versionNumber: 4/' pool.yaml"
run_command "ekspool plan -f pool.yaml" 2

print_step "Apply the change, which starts one rollout"
run_command "kubectl apply -f pool.yaml"
run_command "ekspool status web --watch"

print_step "Admission rejects an invalid spec"
run_command "kubectl patch awsmmp web --type=merge -p '{\"spec\":{\"awsLaunchTemplate\":{\"sshKeyName\":\"ops\"}}}'" 1

print_step "Preflight checks run before AWS is modified: here, both the pool and the template set an instance type"
cat >conflict.yaml <<YAML
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata: {name: conflict}
spec: {eksClusterName: demo, instanceType: m5.large, awsLaunchTemplate: {id: $template}}
YAML
run_command "tail -n 1 conflict.yaml"
run_command "kubectl apply -f conflict.yaml"
run_command "kubectl wait awsmmp conflict --for=condition=Stalled --timeout=2m"
run_command "ekspool status conflict"

print_step "Delete the pools, which deletes the node group"
run_command "kubectl delete -f pool.yaml -f conflict.yaml"
run_command "aws eks list-nodegroups --cluster-name demo"

print_step "Run a Deployment on a pool of x86 nodes"
# The example's "# was VALUE" comments give the spec before the replacement.
sed -E 's/: [^ ]+ # was /: /' graviton.yaml >x86.yaml
workload_kubectl="kubectl --kubeconfig \"\$WORKLOAD_KUBECONFIG\""
run_command "kubectl apply -f x86.yaml"
run_command "kubectl wait awsmmp graviton --for=condition=UpToDate --timeout=2m"
run_command "$workload_kubectl create deployment api --image=example.com/api --replicas=4"
run_command "$workload_kubectl rollout status deployment api --timeout=2m"
run_command "$workload_kubectl get nodes -L kubernetes.io/arch"

print_step "Move to Graviton: EKS cannot change the instance type, so ekspool drains the pods to a new node group"
run_command "diff x86.yaml graviton.yaml" 1
run_command "kubectl apply -f graviton.yaml"
run_command "ekspool status graviton --watch --timeout 5m"
run_command "$workload_kubectl get nodes -L kubernetes.io/arch"
run_command "$workload_kubectl get pods -o wide"
run_command "$workload_kubectl delete deployment api"
run_command "kubectl delete -f graviton.yaml"

print_step "List all AWS mutations: none went to EC2, and the launch template is unchanged"
curl -fsS --noproxy '*' "$AWS_ENDPOINT_URL/_sim/calls" >calls.json
"$SANDBOX_PYTHON" -c '
import json
mutations: list[str] = [call["service"] + ":" + call["action"] for call in json.load(open("calls.json")) if call["mutating"]]
print(*mutations, sep="\n")
assert not any(mutation.startswith("ec2:") for mutation in mutations)'
run_command "$describe_versions --query 'sort_by(LaunchTemplateVersions,&VersionNumber)' | diff before.json - && echo unchanged"
