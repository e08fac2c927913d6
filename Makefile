TOOLS_DIR ?= .tools
CARGO_TARGET_DIR ?= target
RUST_TEST_THREADS ?= 5
SOAK ?= 20
CLUSTER ?= sandbox
RELEASED_COMMIT := 2253b88

override TOOLS_DIR := $(abspath $(TOOLS_DIR))
export TOOLS_DIR RUST_TEST_THREADS
export SANDBOX_PYTHON := $(TOOLS_DIR)/venv/bin/python
export PATH := $(if $(KUBEBUILDER_ASSETS),$(KUBEBUILDER_ASSETS):)$(TOOLS_DIR)/bin:$(PATH)

SANDBOX := $(CARGO_TARGET_DIR)/debug/examples/sandbox
# The managers of CAPA and Cluster API bind every interface, so they get a network that has only loopback.
LOOPBACK_ONLY := unshare --net --map-root-user sh -c 'ip link set lo up && exec "$$@"' sh

# Every cargo command takes --workspace: another feature set would build the AWS SDK a second time.
.PHONY: help tools build up down demo lint test install-test upgrade-test soak bench interop e2e crds manifests

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-13s %s\n", $$1, $$2 }' Makefile

tools: ## Install etcd, the Kubernetes binaries, helm, kustomize, promtool and the AWS CLI into TOOLS_DIR
	@hack/tools.sh "$(TOOLS_DIR)"

build: ## Build the operator and the sandbox, unoptimised
	cargo build --workspace --bins --examples

up: tools build ## Start the sandbox in the background; then `source .sandbox/env`
	@"$(SANDBOX)" up

down: ## Stop the sandbox
	@if [ -d .sandbox ]; then { [ -x "$(SANDBOX)" ] || $(MAKE) build; } && "$(SANDBOX)" down; fi

demo: tools build ## Walk through the main job on the sandbox
	@hack/demo.sh

lint: ## Check the workflows with actionlint, and the shell scripts with shellcheck
	@hack/tools.sh "$(TOOLS_DIR)" actionlint shellcheck
	actionlint $(wildcard .github/workflows/*.yml config/*/github-workflow.yaml)
	shellcheck .ci/run $$(find config docs examples hack tests -name '*.sh')

test: tools ## Run every test
	cargo test --workspace

install-test: tools build ## Install, exercise, upgrade and uninstall the chart against the simulator; CLUSTER=kind uses the image
	cargo test --workspace --test e2e --no-run
	SANDBOX="$(SANDBOX)" hack/install-test.sh $(CLUSTER) cargo test --workspace --test e2e live::

upgrade-test: tools ## Upgrade from the released version over live pools; EKSPOOL_UPDATE=1 records tests/stored_state again
	binary=$$(hack/previous-release.sh $(RELEASED_COMMIT) "$(CARGO_TARGET_DIR)") && \
		PREVIOUS_RELEASE=$$binary cargo test --workspace --test upgrade

soak: tools ## Run the randomised tests with SOAK times as many seeds
	EKSPOOL_SOAK=$(SOAK) cargo test --workspace --test planner
	EKSPOOL_SOAK=$(SOAK) cargo test --workspace --test e2e faults::

bench: tools ## Measure a release build; ARGS name the sections, and CAPA_BIN with CAPA_MANIFEST adds CAPA
	cargo build --workspace --release --bins --examples
	$(if $(CAPA_BIN),$(LOOPBACK_ONLY)) "$(CARGO_TARGET_DIR)/release/examples/bench" $(ARGS)

interop: tools build ## Run beside the real managers: needs CAPA_BIN, CAPA_MANIFEST, CAPI_BIN and CAPI_MANIFEST
	$(LOOPBACK_ONLY) "$(CARGO_TARGET_DIR)/debug/examples/interop"

e2e: tools ## Run the core scenarios against the cluster and AWS account in the environment
	cargo test --workspace --test e2e live:: -- --nocapture

crds: ## Regenerate crds/ from src/api
	EKSPOOL_UPDATE=1 cargo test --workspace generated

manifests: tools ## Regenerate kustomize's resources from the Helm chart
	@hack/manifests.sh
