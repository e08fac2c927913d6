//! The environment of one scenario: a namespace, an AWS simulator and an operator process.

mod aws;
pub mod aws_cli;
pub mod cli;
mod comparison;
mod crash_loop;
mod edits;
mod invariants;
mod objects;
mod operation;
mod prediction;

pub use crash_loop::CrashLoop;
pub use invariants::ExpectedRollouts;
pub use objects::{EVENT, build_machine_template_patch, get_condition};
pub use sandbox::{CLUSTER, CONTROL_PLANE, EKS_CONFIG, Kind, MACHINE_POOL, POOL, SECRET, merge_json};

use sandbox::{
    ControlPlane, ControlPlaneOptions, Crds, Operator, OperatorOptions, Proxy,
    aws::{DEMO_TEMPLATE, REGION, SimConfig, Simulator},
    load_shipped_policy,
};
use std::{
    fmt::Debug,
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

pub const EKSPOOL: &str = env!("CARGO_BIN_EXE_ekspool");
pub const OWNER_TAG: &str = "ekspool.dev/owner";
pub const MANAGEMENT_CLUSTER_TAG: &str = "ekspool.dev/management-cluster";
/// The limit of every `wait_*` call. Only a failing scenario reaches it.
const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Default)]
pub enum ControlPlaneMode {
    /// Shared between scenarios, with ekspool's own CRDs.
    #[default]
    OwnCrds,
    /// Shared between scenarios, with CAPA's CRDs extended.
    BesideCapa,
    /// For a scenario that changes cluster-wide state.
    Private(Crds),
}

pub struct EnvironmentOptions {
    pub control_plane: ControlPlaneMode,
    /// `{namespace}` is replaced with the scenario's namespace.
    pub operator_args: Vec<String>,
    pub aws: SimConfig,
    pub env_vars: Vec<(String, String)>,
    /// A running simulator to use instead of starting one from `aws`.
    pub shared_aws: Option<Simulator>,
    /// Defaults to a unique name.
    pub namespace: Option<String>,
}

impl Default for EnvironmentOptions {
    fn default() -> Self {
        let (long, short) = (Duration::from_millis(700), Duration::from_millis(100));
        let policy = Some(load_shipped_policy());
        let aws = SimConfig {
            create_duration: long,
            version_update_duration: long,
            delete_duration: long,
            config_update_duration: short,
            policy,
            ..SimConfig::default()
        };
        Self {
            control_plane: ControlPlaneMode::default(),
            operator_args: Vec::new(),
            aws,
            env_vars: Vec::new(),
            shared_aws: None,
            namespace: None,
        }
    }
}

impl EnvironmentOptions {
    pub fn for_control_plane(control_plane: ControlPlaneMode) -> Self {
        Self { control_plane, ..Self::default() }
    }

    pub fn from_operator_args(args: &[&str]) -> Self {
        Self::default().with_operator_args(args)
    }

    pub fn with_operator_args(mut self, args: &[&str]) -> Self {
        self.operator_args.extend(args.iter().map(|arg| arg.to_string()));
        self
    }

    /// A rollout stays in progress until the scenario calls `finish_work`.
    pub fn with_blocked_rollouts(mut self) -> Self {
        self.aws.version_update_duration = Duration::from_secs(3600);
        self
    }

    /// A rollout lasts long enough for the scenario to act while it is in progress.
    pub fn with_slow_rollouts(mut self) -> Self {
        self.aws.version_update_duration = Duration::from_secs(6);
        self
    }
}

pub struct TestEnvironment {
    pub operator: Operator,
    pub proxy: Proxy,
    pub aws: Simulator,
    pub namespace: String,
    pub client: kube::Client,
    /// IDs of the user-provided launch templates, which the operator must not modify.
    byo_template_ids: Mutex<Vec<String>>,
    predictions: prediction::Predictions,
    pub control_plane: Arc<ControlPlane>,
}

fn start_control_plane(crds: Crds) -> Arc<ControlPlane> {
    let options = ControlPlaneOptions {
        crds,
        ekspool: EKSPOOL.into(),
        simulate_machine_pool_controller: !matches!(crds, Crds::None),
    };
    Arc::new(ControlPlane::start(options).unwrap())
}

impl TestEnvironment {
    pub async fn start() -> Self {
        Self::start_with(EnvironmentOptions::default()).await
    }

    /// The namespace contains a ready Cluster `demo`, and allows standalone pools.
    pub async fn start_with(options: EnvironmentOptions) -> Self {
        static OWN_CRDS: LazyLock<Arc<ControlPlane>> = LazyLock::new(|| start_control_plane(Crds::Parents));
        static BESIDE_CAPA: LazyLock<Arc<ControlPlane>> = LazyLock::new(|| start_control_plane(Crds::WithCapa));
        static NAMESPACE_COUNT: AtomicUsize = AtomicUsize::new(0);
        let control_plane = match options.control_plane {
            ControlPlaneMode::OwnCrds => OWN_CRDS.clone(),
            ControlPlaneMode::BesideCapa => BESIDE_CAPA.clone(),
            ControlPlaneMode::Private(crds) => start_control_plane(crds),
        };
        let aws = match options.shared_aws {
            Some(simulator) => simulator,
            None => Simulator::start(options.aws).await.unwrap(),
        };
        let namespace = match options.control_plane {
            ControlPlaneMode::Private(Crds::None) => "default".to_owned(),
            _ => {
                let namespace = options
                    .namespace
                    .unwrap_or_else(|| format!("scenario-{}", NAMESPACE_COUNT.fetch_add(1, Ordering::Relaxed)));
                control_plane
                    .add_cluster(&namespace, "demo", "demo", REGION, &aws.get_default_scope().get_network())
                    .await
                    .unwrap();
                namespace
            }
        };
        let proxy = Proxy::start(&control_plane).unwrap();
        let mut operator_options = OperatorOptions::new(aws.endpoint());
        operator_options.name = format!("ekspool-{namespace}");
        operator_options.env = options.env_vars;
        operator_options.kubeconfig = Some(proxy.kubeconfig().to_owned());
        operator_options.args =
            options.operator_args.iter().map(|arg| arg.replace("{namespace}", &namespace)).collect();
        let mut default_flags =
            vec![("--standalone-namespace", namespace.as_str()), ("--resync", "1500ms"), ("--settle", "300ms")];
        if !matches!(options.control_plane, ControlPlaneMode::Private(_)) {
            default_flags.push(("--namespace", &namespace));
        }
        for (flag, value) in default_flags {
            if !operator_options.args.iter().any(|arg| arg.split('=').next() == Some(flag)) {
                operator_options.args.push(format!("{flag}={value}"));
            }
        }
        let operator = Operator::start(&control_plane, operator_options).await.unwrap();
        let client = control_plane.create_client().await.unwrap();
        let env = Self {
            operator,
            proxy,
            aws,
            namespace,
            client,
            predictions: prediction::Predictions::for_operator(&options.operator_args),
            byo_template_ids: vec![DEMO_TEMPLATE.into()].into(),
            control_plane,
        };
        env.wait_for_admission().await;
        env
    }
}

/// Polls until `probe` returns `Ok`. On timeout, panics with `description` and the last `Err`.
pub async fn wait_until<T, E: Debug>(description: &str, mut probe: impl AsyncFnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(state) => assert!(
                started.elapsed() < WAIT_TIMEOUT,
                "timed out after {WAIT_TIMEOUT:?} waiting for {description}: {state:?}"
            ),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Polls until `probe` returns `expected`.
pub async fn wait_until_equal<T: PartialEq + Debug>(description: &str, expected: T, mut probe: impl AsyncFnMut() -> T) {
    wait_until(&format!("{description} to be {expected:?}"), async || {
        let actual = probe().await;
        if actual == expected { Ok(()) } else { Err(actual) }
    })
    .await;
}

#[track_caller]
pub fn assert_contains_all(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}
