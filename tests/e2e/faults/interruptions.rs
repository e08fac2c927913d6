//! Interrupts a pool's lifecycle at every write, and compares the AWS state and creation counts with an uninterrupted
//! run.

use super::{TemplateMode, list_template_names};
use crate::environment::{CrashLoop, EnvironmentOptions, ExpectedRollouts, POOL, TestEnvironment, merge_json};
use sandbox::aws::DEMO_TEMPLATE;
use serde_json::{Value, json};

const AWS_MUTATIONS: [&str; 10] = [
    "CreateNodegroup",
    "UpdateNodegroupVersion",
    "UpdateNodegroupConfig",
    "DeleteNodegroup",
    "TagResource",
    "CreateOrUpdateTags",
    "CreateLaunchTemplate",
    "CreateLaunchTemplateVersion",
    "CreateTags",
    "DeleteLaunchTemplate",
];

#[derive(Clone, Copy, PartialEq)]
enum Interruption {
    None,
    KilledAfterEveryWrite,
    EveryResponseLost,
}

#[tokio::test]
async fn lifecycle_without_a_template_survives_interruptions() {
    assert_interruptions_have_no_effect(TemplateMode::NoTemplate).await;
}

#[tokio::test]
async fn lifecycle_with_a_byo_template_survives_interruptions() {
    assert_interruptions_have_no_effect(TemplateMode::Byo).await;
}

#[tokio::test]
async fn lifecycle_with_a_managed_template_survives_interruptions() {
    assert_interruptions_have_no_effect(TemplateMode::Managed).await;
}

async fn assert_interruptions_have_no_effect(mode: TemplateMode) {
    let (expected, after_kills, after_lost_responses) = tokio::join!(
        run_lifecycle(mode, Interruption::None),
        run_lifecycle(mode, Interruption::KilledAfterEveryWrite),
        run_lifecycle(mode, Interruption::EveryResponseLost)
    );
    assert_eq!(after_kills, expected);
    assert_eq!(after_lost_responses, expected);
}

/// Returns the AWS state after each stage: creation, rollout, deletion, takeover, and deletion of the taken-over pool.
async fn run_lifecycle(mode: TemplateMode, interruption: Interruption) -> Vec<Value> {
    let mut run = LifecycleRun::start(interruption).await;
    let tags = json!({"additionalTags": {"team": "web"}});

    run.env.create_pool_with_machine_pool("web", merge_json(mode.build_spec(), tags.clone()), json!({})).await;
    run.run_until(async |env| drop(env.wait_until_up_to_date("web").await)).await;

    let edit = merge_json(mode.build_rollout_edit(&run.env, 0), json!({"labels": {"tier": "front"}}));
    run.env.patch_pool_spec("web", edit).await;
    run.run_until(async |env| drop(env.wait_until_up_to_date("web").await)).await;

    run.env.delete(POOL, "web").await;
    run.run_until(async |env| env.wait_until_deleted(POOL, "web").await).await;

    create_capa_pool(&run.env, mode).await;
    run.run_until(async |env| drop(env.wait_until_up_to_date("old").await)).await;

    run.env.delete(POOL, "old").await;
    run.run_until(async |env| env.wait_until_deleted(POOL, "old").await).await;
    run.assert_invariants().await
}

/// The name is unique because environments share an API server, where two CAPA pools with one node group name conflict.
fn format_capa_nodegroup_name(env: &TestEnvironment) -> String {
    format!("old-{}", env.namespace)
}

/// Creates a pool and its node group as CAPA would.
async fn create_capa_pool(env: &TestEnvironment, mode: TemplateMode) {
    let template = match mode {
        TemplateMode::NoTemplate => Value::Null,
        TemplateMode::Byo => json!({"id": DEMO_TEMPLATE, "version": "3"}),
        TemplateMode::Managed => {
            let tag =
                |key, value| json!({"Key": format!("sigs.k8s.io/cluster-api-provider-aws/{key}"), "Value": value});
            let tags = [tag("cluster/demo", "owned"), tag("role", "node")];
            let request = json!({
                "LaunchTemplateName": "demo-control-plane-old",
                "LaunchTemplateData": {"InstanceType": "m5.large"},
                "TagSpecifications": [{"ResourceType": "launch-template", "Tags": tags}],
            });
            let response = env.call_aws_out_of_band("ec2", "CreateLaunchTemplate", request);
            json!({"id": response["LaunchTemplate"]["LaunchTemplateId"], "version": "1"})
        }
    };
    let group = json!({"launchTemplate": template, "tags": {"kubernetes.io/cluster/demo": "owned"}});
    env.create_unowned_nodegroup(&format_capa_nodegroup_name(env), group).await;
    let metadata = json!({
        "finalizers": ["awsmanagedmachinepools.infrastructure.cluster.x-k8s.io"],
        "annotations": {"ekspool.dev/take-over": "now"},
    });
    let spec = merge_json(
        mode.build_spec(),
        json!({"eksNodegroupName": format_capa_nodegroup_name(env), "scaling": {"minSize": 1, "maxSize": 5}}),
    );
    env.create(POOL, "old", json!({"metadata": metadata, "spec": spec})).await;
    env.create_machine_pool("old", json!({})).await;
}

struct LifecycleRun {
    env: TestEnvironment,
    interruption: Interruption,
    crash_loop: CrashLoop,
    states: Vec<Value>,
}

impl LifecycleRun {
    async fn start(interruption: Interruption) -> Self {
        let env =
            TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&[CrashLoop::OPERATOR_FLAG])).await;
        let is_killed = interruption == Interruption::KilledAfterEveryWrite;
        let crash_loop = if is_killed { CrashLoop::start(&env) } else { CrashLoop::default() };
        if interruption == Interruption::EveryResponseLost {
            for action in AWS_MUTATIONS {
                env.inject_fault(action, "LostResponse", u32::MAX);
            }
        }
        Self { env, interruption, crash_loop, states: Vec::new() }
    }

    async fn run_until(&mut self, wait_for_stage: impl AsyncFn(&TestEnvironment)) {
        self.crash_loop.run_until(&mut self.env, wait_for_stage).await;
        self.states.push(snapshot_aws_state(&self.env));
    }

    async fn assert_invariants(mut self) -> Vec<Value> {
        let actions = self.env.list_mutation_actions();
        assert!(actions.iter().all(|action| AWS_MUTATIONS.contains(&action.as_str())), "{actions:?}");
        if self.interruption == Interruption::KilledAfterEveryWrite {
            assert!(self.crash_loop.kill_count > actions.len());
            self.crash_loop.stop(&mut self.env).await;
        }
        self.env.assert_invariants(ExpectedRollouts(1)).await;
        self.states
    }
}

/// Omits generated names and timestamps, which differ between environments.
fn snapshot_aws_state(env: &TestEnvironment) -> Value {
    let groups = ["web", &format_capa_nodegroup_name(env)].map(|name| {
        let group = env.get_nodegroup(name);
        let tags: Vec<_> = group["tags"].as_object().into_iter().flatten().map(|(key, _)| key.clone()).collect();
        let fields = ["status", "scalingConfig", "labels", "releaseVersion"].map(|field| group[field].clone());
        json!([fields, group["launchTemplate"]["version"], std::collections::BTreeSet::from_iter(tags)])
    });
    json!({"groups": groups, "templates": list_template_names(env), "counts": format!("{:?}", env.aws.get_default_scope().get_mutation_counts())})
}
