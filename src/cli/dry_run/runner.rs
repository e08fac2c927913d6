//! The read-only part of a pool's reconcile: resolve, observe and plan.

use super::{DryRun, Overlay};
use crate::{
    api::{
        binding::Binding,
        diagnostic::{Diagnostic, Reason},
        kind::{Kind, ObjectKey},
        names,
        object::{EksConfig, OwnerReference, Pool},
        parents::Secret,
        replacement::ReplacementPhase,
        status::ConditionType,
        view::View,
    },
    aws::Freshness,
    cli::{
        aws_session::{AwsSession, fetch_observed, parse_region},
        connection::is_forbidden,
        installation::OperatorSettings,
    },
    k8s::client::ObjectReader,
    model::{
        desired::ResolvedPool,
        mutation::AwsMutation,
        sequence::SequenceIndex,
        workload::{WorkloadError, WorkloadQuery},
    },
    observe::{
        self, Observer,
        workload::{WorkloadAccess, WorkloadClusters},
    },
    operator::config::RoleFlags,
    plan::{NextAction, PlanPolicy, PlanRequest, PlanScope},
    resolve::{self, AccessSettings, Resolution, bootstrap, identity, parents::Parents},
    userdata::SecretValues,
};
use anyhow::Context;
use jiff::SignedDuration;
use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

pub struct DryRunner {
    pub overlay: Overlay,
    pub aws: AwsSession,
    operator: OperatorSettings,
    policy: PlanPolicy,
    access: AccessSettings,
    workloads: WorkloadClusters,
}

/// A pool and the objects that its desired state depends on.
struct PoolWithParents {
    pool: Pool,
    parents: Parents,
    config: Option<Arc<EksConfig>>,
}

impl DryRunner {
    pub async fn new(
        overlay: Overlay,
        operator: OperatorSettings,
        aws: AwsSession,
        roles: RoleFlags,
    ) -> anyhow::Result<Self> {
        // The operator's delays and limits only postpone a change, so the dry run disables them.
        let policy = PlanPolicy {
            settle: SignedDuration::ZERO,
            retry_backoff: SignedDuration::ZERO,
            consistency_window: SignedDuration::from_mins(1),
            takeover_wait: SignedDuration::ZERO,
            drain_connect_timeout: SignedDuration::ZERO,
            intervals: Default::default(),
            max_rollouts_per_cluster: usize::MAX,
            create_roles: roles.create_roles,
            allow_additional_policies: roles.allow_additional_policies,
        };
        let management_cluster = match overlay.client.read_management_cluster_uid().await {
            // A user with access to one namespace still gets a plan, without the management cluster check.
            Err(error) if is_forbidden(&error) => None,
            result => result.context("cannot read namespace kube-system")?,
        };
        let access =
            AccessSettings { default_region: aws.default_region.clone(), management_cluster, ..Default::default() };
        Ok(Self { overlay, aws, operator, policy, access, workloads: WorkloadClusters::default() })
    }

    /// Whether resolving the pool reads any object from the manifests.
    pub async fn depends_on_edits(&self, pool: &Pool) -> kube::Result<bool> {
        let objects = TrackingReader::new(&self.overlay);
        let mut input = self.load_parents(pool, &objects).await?;
        input.remove_pause();
        if let Some(config) = &input.config {
            bootstrap::read_referenced_values(config, &objects).await?.ok();
        }
        resolve::resolve_pool(&input.pool, &input.parents, &objects, &self.access).await?;
        Ok(objects.has_read_edit.into_inner())
    }

    pub async fn plan_pool(&self, pool: &Pool) -> kube::Result<DryRun> {
        let mut objects = TrackingReader::new(&self.overlay);
        let mut input = self.load_parents(pool, &objects).await?;
        if let Err(diagnostics) = self.check_preconditions(&input) {
            return Ok(DryRun::from_diagnostics(diagnostics));
        }
        let pause = input.remove_pause();
        let bootstrap_failure = self.simulate_bootstrap_secret(&mut input, &mut objects).await?.err();
        let mut dry_run = match resolve::resolve_pool(&input.pool, &input.parents, &objects, &self.access).await? {
            Resolution::Resolved(resolved) => self.observe_and_plan(*resolved, pool, &objects).await?,
            Resolution::Idle { diagnostic, .. } => DryRun::from_diagnostics(vec![diagnostic]),
            Resolution::Nothing | Resolution::Release(_) | Resolution::HandBack => DryRun::default(),
        };
        if !dry_run.report.rollout_changes.is_empty() {
            dry_run.report.diagnostics.extend(self.overlay.check_pool_is_selected(pool).await?);
        }
        for diagnostic in pause.into_iter().chain(bootstrap_failure) {
            if !dry_run.report.diagnostics.contains(&diagnostic) {
                dry_run.report.diagnostics.push(diagnostic);
            }
        }
        Ok(dry_run)
    }

    /// Asks the pool's workload cluster whether the caller may drain it. `None` if the pool cannot be resolved.
    pub async fn check_workload_access(&self, pool: &Pool) -> kube::Result<Option<Result<(), WorkloadError>>> {
        let objects = TrackingReader::new(&self.overlay);
        let mut input = self.load_parents(pool, &objects).await?;
        input.remove_pause();
        let resolution = resolve::resolve_pool(&input.pool, &input.parents, &objects, &self.access).await?;
        let Resolution::Resolved(resolved) = resolution else { return Ok(None) };
        let client = self.aws.get_client(&resolved.access.region).await;
        Ok(Some(self.workloads.read(&resolved, &client, &objects, &WorkloadQuery::Access).await.map(drop)))
    }

    /// Fails with the reasons for which the operator would not plan the pool.
    fn check_preconditions(&self, input: &PoolWithParents) -> Result<(), Vec<Diagnostic>> {
        let pool = &input.pool;
        let config_key = input.config.as_ref().map(|config| &config.key);
        let edits = [Some(&pool.key), config_key].into_iter().flatten().filter_map(|key| self.overlay.edits.get(key));
        let admission_errors: Vec<_> = edits.flat_map(|edit| &edit.errors).collect();
        if !admission_errors.is_empty() {
            let to_invalid_spec = |error: &Diagnostic| Diagnostic { reason: Reason::InvalidSpec, ..error.clone() };
            return Err(admission_errors.into_iter().map(to_invalid_spec).collect());
        }
        if !pool.meta.is_claimed() {
            let message = format!(
                "CAPA manages this pool, so it is not planned: add the label {}=true to have ekspool manage it",
                names::MANAGED_LABEL
            );
            return Err(Reason::PoolRunByCapa.with_message(message).into());
        }
        if pool.meta.is_deleting() {
            return Err(Reason::Deleting.with_message("the pool is being deleted").into());
        }
        Ok(self.check_identity(input)?)
    }

    /// The dry run uses the caller's credentials, so it relies on the operator's last verdict on the pool's identity.
    fn check_identity(&self, PoolWithParents { pool, parents, .. }: &PoolWithParents) -> Result<(), Diagnostic> {
        if pool.spec.is_standalone() && self.operator.rejects_standalone_pool(&pool.meta) {
            return Err(identity::reject_standalone_namespace(&pool.key.namespace));
        }
        let identity_may_change = parents.control_plane.as_ref().is_some_and(|control_plane| {
            self.overlay.changes_spec_of(&pool.key.sibling(Kind::ControlPlane, &control_plane.name))
        });
        if !identity_may_change
            && let Some(stalled) = pool.status.find_true_condition(ConditionType::Stalled)
            && stalled.parse_reason() == Some(Reason::IdentityRefused)
        {
            return Err(Reason::IdentityRefused.with_message(stalled.message.clone().unwrap_or_default()));
        }
        Ok(())
    }

    async fn load_parents(&self, pool: &Pool, objects: &TrackingReader<'_>) -> kube::Result<PoolWithParents> {
        let mut pool = pool.clone();
        if pool.meta.find_owner(Kind::MachinePool).is_none()
            && let Some(ObjectKey { kind, name, .. }) = self.overlay.find_future_owner(&pool).await?
        {
            let api_version = kind.resource().api_version;
            let owner = OwnerReference { api_version, kind: kind.to_string(), name, uid: String::new() };
            pool.meta.owner_references.push(owner);
        }
        let parents = Parents::resolve_for_pool(&pool, objects).await?;
        let config = match parents.require_owner().ok().and_then(|owner| owner.eksconfig_name.as_ref()) {
            Some(name) => objects.get(&pool.key.sibling(Kind::EksConfig, name)).await?,
            None => None,
        };
        Ok(PoolWithParents { pool, parents, config })
    }

    /// Replaces the live bootstrap Secret with the one that the controller would render from the pool's EKSConfig.
    async fn simulate_bootstrap_secret(
        &self,
        input: &mut PoolWithParents,
        objects: &mut TrackingReader<'_>,
    ) -> kube::Result<Result<(), Diagnostic>> {
        let Some(config) = input.config.clone() else { return Ok(Ok(())) };
        let name = &config.key.name;
        let is_rendered_by_capa = config.spec.node_type.is_none();
        if is_rendered_by_capa {
            if !self.overlay.changes_spec_of(&config.key) {
                return Ok(Ok(()));
            }
            let message =
                format!("CAPA renders EKSConfig {name}: if its bootstrap data changes, the nodes are replaced");
            return Ok(Err(Reason::WaitingForSecret.with_message(message)));
        }
        let values = bootstrap::read_referenced_values(&config, objects).await?;
        let secret = match self.render_bootstrap_secret(&config, values, input).await {
            Ok(secret) => secret,
            Err(diagnostic) => return Ok(Err(diagnostic)),
        };
        objects.simulated.insert(config.key.sibling(Kind::Secret, name), View::Secret(secret.into()));
        if let Some((_, owner)) = &mut input.parents.owner {
            Arc::make_mut(owner).data_secret_name.get_or_insert_with(|| name.clone());
        }
        Ok(Ok(()))
    }

    async fn render_bootstrap_secret(
        &self,
        config: &EksConfig,
        values: Result<SecretValues, Diagnostic>,
        input: &PoolWithParents,
    ) -> Result<Secret, Diagnostic> {
        let location = input.parents.resolve_location(String::new())?;
        let region = parse_region(&location.region).map_err(|message| Reason::IdentityRefused.with_message(message))?;
        let client = self.aws.get_client(&region).await;
        let cluster = observe::read_cluster_join(&client, &location, Freshness::Fresh).await?;
        let registration = bootstrap::build_node_registration(&input.pool);
        let data = bootstrap::render_bootstrap_data(config, &values?, &cluster, &registration)?;
        Ok(Secret { data: [("value".to_owned(), data.as_bytes().to_vec())].into(), ..Secret::default() })
    }

    async fn observe_and_plan(
        &self,
        mut resolved: ResolvedPool,
        pool: &Pool,
        objects: &TrackingReader<'_>,
    ) -> kube::Result<DryRun> {
        resolved.capa_may_be_reconciling = false;
        let client = self.aws.get_client(&resolved.access.region).await;
        let workload = WorkloadAccess { clusters: &self.workloads, account: &client, objects };
        let mut observer = Observer::new(&client, objects, &workload, &self.access, Freshness::Fresh);
        let request = PlanRequest {
            pool: &resolved,
            stored_binding: pool.binding(),
            status: &pool.status,
            policy: &self.policy,
            scope: PlanScope::Everything,
        };
        let mut plan = observer.observe_and_plan(request, jiff::Timestamp::now).await?;
        plan.report.diagnostics.iter_mut().for_each(downgrade_workload_error);
        // Unlike the report's copy, the mutation has the role and the launch template version.
        if let NextAction::Mutate(planned) = &plan.action
            && let AwsMutation::CreateNodegroup(_, request) = &planned.mutation
            && let Some(reported) = &mut plan.report.new_nodegroup
        {
            reported.clone_from(request);
        }
        let mut dry_run = DryRun {
            starts_rollback: plan.binding.as_ref().is_some_and(is_rolling_back)
                && !pool.binding().is_some_and(is_rolling_back),
            report: plan.report,
            location: Some(resolved.binding.location.clone()),
            desired: resolved.desired().cloned().map(Box::new),
            running_template: None,
            failed_reads: observer.observed.failed_reads().cloned().collect(),
        };
        if let Some(version) = dry_run.nodegroup().and_then(|nodegroup| nodegroup.template.clone()) {
            let template_data = fetch_observed(&client, |observed| observed.template_data(version.clone())).await;
            dry_run.running_template = template_data.ok().flatten();
        }
        Ok(dry_run)
    }
}

fn is_rolling_back(binding: &Binding) -> bool {
    binding.replacement.as_ref().is_some_and(|record| record.phase == ReplacementPhase::RollingBack)
}

/// The caller's lack of access to the workload cluster implies nothing about the operator's, so it rejects no pool.
fn downgrade_workload_error(diagnostic: &mut Diagnostic) {
    if matches!(diagnostic.reason, Reason::WorkloadAccessDenied | Reason::WorkloadClusterUnreachable) {
        *diagnostic = Reason::NoEffect.with_message(format!("Nodes and pods were not checked: {diagnostic}"));
    }
}

impl PoolWithParents {
    /// A pause only postpones an edit, so the pool is planned as if it had ended. Returns a diagnostic that reports this.
    fn remove_pause(&mut self) -> Option<Diagnostic> {
        let pause = self.parents.check_paused(&self.pool.meta)?;
        self.pool.meta.annotations.remove(names::PAUSED);
        if let Some(cluster) = &mut self.parents.cluster {
            Arc::make_mut(cluster).paused = false;
        }
        Some(Reason::Paused.with_message(format!("{} until the pause ends", pause.message)))
    }
}

/// Reads the overlay for one pool, and records whether any object came from the manifests.
struct TrackingReader<'a> {
    overlay: &'a Overlay,
    /// Objects that the controller would write. They take precedence over the overlay.
    simulated: HashMap<ObjectKey, View>,
    has_read_edit: AtomicBool,
}

impl<'a> TrackingReader<'a> {
    fn new(overlay: &'a Overlay) -> Self {
        Self { overlay, simulated: HashMap::new(), has_read_edit: AtomicBool::new(false) }
    }
}

impl ObjectReader for TrackingReader<'_> {
    async fn view(&self, key: &ObjectKey) -> kube::Result<Option<View>> {
        self.has_read_edit.fetch_or(self.overlay.edits.contains_key(key), Ordering::Relaxed);
        match self.simulated.get(key) {
            Some(view) => Ok(Some(view.clone())),
            None => self.overlay.view(key).await,
        }
    }

    async fn read_sequences<T>(&self, read: impl FnOnce(&SequenceIndex) -> T + Send) -> kube::Result<T> {
        self.overlay.read_sequences(read).await
    }

    async fn has_own_pool_crd(&self) -> bool {
        self.overlay.has_own_pool_crd().await
    }

    async fn list_pools(&self, predicate: impl Fn(&Pool) -> bool + Send) -> kube::Result<Vec<Arc<Pool>>> {
        self.overlay.list_pools(predicate).await
    }
}
