//! Decides what a reconcile may do for a pool, and with which binding and credentials.

use super::{
    desired,
    identity::{self, AccessSettings},
    intent::Intent,
    parents::Parents,
};
use crate::{
    api::{
        binding::{Binding, BoundTemplate, NodegroupLocation, Origin, TemplateDefaults},
        diagnostic::{Diagnostic, Reason},
        event::Event,
        names,
        object::{ClaimState, Pool},
        status::ConditionType,
    },
    k8s::client::ObjectReader,
    model::{
        desired::{ReconcileMode, ResolvedPool},
        replacement::ReplacementSettings,
    },
    util::{json::get_non_empty, text::join_items},
    validation,
};

#[derive(Debug)]
pub enum Resolution {
    /// The object must not be touched at all.
    Nothing,
    /// Nothing can or may be done in AWS. `binding` is a changed binding to store.
    Idle {
        diagnostic: Diagnostic,
        binding: Option<Box<Binding>>,
    },
    /// Remove the finalizer without calling AWS.
    Release(Option<Event>),
    /// Return it to CAPA, from which it was never taken over.
    HandBack,
    Resolved(Box<ResolvedPool>),
}

impl From<Diagnostic> for Resolution {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Idle { diagnostic, binding: None }
    }
}

/// For a dry run, which deletes nothing and stores nothing.
pub async fn resolve_pool(
    pool: &Pool,
    parents: &Parents,
    objects: &impl ObjectReader,
    settings: &AccessSettings,
) -> kube::Result<Resolution> {
    resolve_pool_with_intent(pool, parents, objects, settings, &Intent::default()).await
}

pub async fn resolve_pool_with_intent(
    pool: &Pool,
    parents: &Parents,
    objects: &impl ObjectReader,
    settings: &AccessSettings,
    intent: &Intent,
) -> kube::Result<Resolution> {
    let is_deleting = pool.meta.is_deleting();
    let pause = parents.check_paused(&pool.meta);
    let blocks_hand_back = !desired::find_fields_blocking_hand_back(pool, objects).await.is_empty();
    if let Some(resolution) = resolve_without_aws(pool, parents, intent, blocks_hand_back) {
        return Ok(resolution);
    }
    let (mut errors, warnings): (Vec<_>, Vec<_>) =
        validation::check_pool(pool).into_iter().partition(Diagnostic::is_error);
    errors.extend(validation::update::check_against_binding(pool));
    let invalid = (!errors.is_empty()).then(|| Reason::InvalidSpec.with_message(join_items(&errors, "; ")));
    let location = resolve_location(pool, parents, settings);
    let (mut binding, conflict) = match (pool.binding(), location) {
        (None, _) if !is_deleting && let Some(invalid) = invalid => return Ok(invalid.into()),
        (None, Err(cause)) => return Ok(resolve_unreachable(pool, intent, cause)),
        (None, Ok(location)) => (create_binding(pool, parents, location), None),
        (Some(stored), Ok(location)) => update_binding(stored, location, invalid.as_ref()),
        (Some(stored), Err(cause)) => (stored.clone(), Some(cause)),
    };
    binding.paused = parents.is_paused() || (binding.paused && parents.cluster.is_none());
    if !is_deleting {
        record_identity(&mut binding, pool, intent);
        binding.manages_warm_pool |= pool.spec.warm_pool_config.is_some();
    }
    let access = match identity::resolve_access(&pool.key.namespace, &binding.location, objects, settings).await? {
        Ok(access) => access,
        Err(_) if pause.is_some() => return Ok(resolve_paused(pool, parents).unwrap_or(Resolution::Nothing)),
        Err(cause) => return Ok(resolve_unreachable(pool, intent, cause)),
    };
    let is_confirmed_by_parents = conflict.is_none();
    let mode = match (pause, intent.release_cause.clone(), invalid.or(conflict)) {
        (Some(pause), ..) => ReconcileMode::ObserveOnly(pause),
        (None, Some(cause), _) => ReconcileMode::Release(cause),
        _ if is_deleting => ReconcileMode::Delete,
        (None, None, Some(cause)) => ReconcileMode::ObserveOnly(cause),
        (None, None, None) => {
            ReconcileMode::Apply(Box::new(desired::resolve_desired(pool, parents, warnings, objects).await?))
        }
    };
    let has_capa_stopped = pool.status.find_true_condition(ConditionType::Paused).is_some()
        || pool.meta.annotation(names::TAKE_OVER) == Some("now");
    Ok(Resolution::Resolved(Box::new(ResolvedPool {
        key: pool.key.clone(),
        uid: pool.meta.uid.clone(),
        labels: pool.meta.labels.clone(),
        access,
        management_cluster: settings.management_cluster.clone().or(binding.management_cluster.clone()),
        take_over_from: pool.meta.annotation(names::TAKE_OVER_FROM).map(str::to_owned),
        binding,
        mode,
        is_confirmed_by_parents,
        capa_may_be_reconciling: pool.is_takeover() && !has_capa_stopped,
        restart: pool.meta.annotation(names::RESTART).map(str::to_owned),
        promote: pool.meta.annotation(names::PROMOTE).map(str::to_owned),
        replacement_settings: ReplacementSettings::parse(&pool.spec).0,
        is_cluster_deleting: parents.cluster.as_ref().is_some_and(|cluster| cluster.is_deleting),
        retry: pool.meta.annotation(names::RETRY).map(str::to_owned),
    })))
}

/// The cases that are decided before any identity is read. Their order prevents accidental deletions.
fn resolve_without_aws(pool: &Pool, parents: &Parents, intent: &Intent, blocks_hand_back: bool) -> Option<Resolution> {
    let (meta, is_deleting) = (&pool.meta, pool.meta.is_deleting());
    if meta.is_moving() || (is_deleting && !meta.has_finalizer()) {
        return Some(Resolution::Nothing);
    }
    if let Some(lost) = check_lost_fields(&pool.find_lost_extension_fields()) {
        return Some(lost.into());
    }
    if let Some(paused) = resolve_paused(pool, parents) {
        // EKS cannot pause an update. It is tracked to its end, or it would keep its rollout slot.
        let must_track_update = pool.binding().is_some() && pool.status.has_open_update();
        return (!must_track_update).then_some(paused);
    }
    if intent.release_cause.is_some() {
        return pool.binding().is_none().then_some(Resolution::Release(intent.release_cause.as_ref().map(|cause| {
            cause.to_event(&format!("node group {}, if it exists, stays in EKS", pool.nodegroup_name()))
        })));
    }
    if let Err(cause) = &pool.binding {
        let message = format!("annotation {} cannot be read: {cause}", names::BINDING);
        return Some(Reason::BindingMismatch.with_message(message).into());
    }
    // An unparsable spec may set `deletionPolicy: Retain`.
    if is_deleting && let Some(error) = &pool.spec_error {
        return Some(Reason::InvalidSpec.with_message(error.to_string()).into());
    }
    let is_confirmed = meta.annotation(names::CONFIRM_DELETE) == Some("true");
    if pool.binding().is_some_and(|binding| binding.paused) && parents.cluster.is_none() && !is_confirmed {
        let message = format!(
            "the Cluster disappeared while it was paused: set spec.deletionPolicy to Retain to keep the nodes, or annotate the pool with {}=true",
            names::CONFIRM_DELETE
        );
        return Some(Reason::ClusterVanished.with_message(message).into());
    }
    let was_never_bound = meta.claim_state() == ClaimState::HandingBack && pool.binding().is_none();
    (was_never_bound && !blocks_hand_back).then_some(Resolution::HandBack)
}

fn resolve_paused(pool: &Pool, parents: &Parents) -> Option<Resolution> {
    let diagnostic = parents.check_paused(&pool.meta)?;
    let mut binding = pool.binding().filter(|binding| parents.is_paused() && !binding.paused).cloned();
    if let Some(binding) = &mut binding {
        binding.paused = true;
    }
    Some(Resolution::Idle { diagnostic, binding: binding.map(Box::new) })
}

/// `cause` is why the pool's AWS account cannot be reached.
fn resolve_unreachable(pool: &Pool, intent: &Intent, cause: Diagnostic) -> Resolution {
    if let Some(release_cause) = &intent.release_cause {
        return Resolution::Release(pool.binding().map(|binding| release_cause.to_unobserved_event(binding, &cause)));
    }
    if !pool.meta.is_deleting() {
        return cause.into();
    }
    let advice = "restore that, or set spec.deletionPolicy to Retain and delete the node group in EKS";
    let message = format!("node group {} cannot be reached, because {cause}; {advice}", pool.nodegroup_name());
    Reason::DeleteFailed.with_message(message).into()
}

pub fn check_lost_fields(lost: &[&str]) -> Option<Diagnostic> {
    let fields = join_items(lost.iter().map(|path| format!("spec.{path}")), ", ");
    let message = format!("{fields} was erased by the API server and could not be restored: apply the manifest again");
    (!lost.is_empty()).then(|| Reason::FieldsLost.with_message(message))
}

pub fn resolve_location(
    pool: &Pool,
    parents: &Parents,
    settings: &AccessSettings,
) -> Result<NodegroupLocation, Diagnostic> {
    let nodegroup = pool.nodegroup_name();
    let Some(cluster) = get_non_empty(&pool.spec.eks_cluster_name) else {
        parents.require_owner()?;
        return parents.resolve_location(nodegroup);
    };
    let bound_region = pool.binding().map(|binding| binding.location.region.as_str());
    let Some(region) = get_non_empty(&pool.spec.region).or(bound_region).or(settings.default_region.as_deref()) else {
        return Err(Reason::InvalidSpec.with_message("spec.region: is required, because the operator has no region"));
    };
    let (region, cluster) = (region.to_owned(), cluster.to_owned());
    Ok(NodegroupLocation { region, cluster, nodegroup, capi_cluster: None, identity: None })
}

/// Also returns why `location` does not confirm the stored binding, if it does not.
fn update_binding(
    stored: &Binding,
    location: NodegroupLocation,
    invalid: Option<&Diagnostic>,
) -> (Binding, Option<Diagnostic>) {
    let (mut binding, bound) = (stored.clone(), &stored.location);
    if !bound.is_same_cluster(&location) {
        let message = format!(
            "the pool is bound to cluster {} in {}, and its parents name {} in {}: restore that, or create a new pool",
            bound.cluster, bound.region, location.cluster, location.region
        );
        return (binding, Some(Reason::BindingMismatch.with_message(message)));
    }
    binding.location.identity = location.identity;
    let is_renamed =
        location.nodegroup != bound.nodegroup || location.capi_cluster.is_some() != bound.capi_cluster.is_some();
    (binding, if is_renamed { invalid.cloned() } else { None })
}

/// Records which object the binding belongs to. A copy's binding may be older than the node group.
fn record_identity(binding: &mut Binding, pool: &Pool, intent: &Intent) {
    if pool.is_original() {
        binding.uid = Some(pool.meta.uid.clone());
        return;
    }
    if pool.binding().is_some() && binding.uid.as_deref() != Some(Binding::UNCONFIRMED_UID) {
        binding.restored = true;
        binding.deletion_requested = false;
        binding.deletion_drain = None;
    }
    binding.uid = Some(if intent.may_record_uid { &pool.meta.uid } else { Binding::UNCONFIRMED_UID }.to_owned());
}

fn create_binding(pool: &Pool, parents: &Parents, location: NodegroupLocation) -> Binding {
    let (origin, defaults) = match pool.is_takeover() {
        true => (Origin::TakenOver, TemplateDefaults::Inherited),
        false => (Origin::Created, TemplateDefaults::Hardened),
    };
    let template = match (pool.spec.byo_template_id(), &pool.spec.aws_launch_template) {
        (Some(id), _) => BoundTemplate::Byo { id: id.to_owned() },
        (None, Some(template)) => {
            let name = get_non_empty(&template.name)
                .map_or_else(|| desired::derive_template_name(pool, parents), str::to_owned);
            BoundTemplate::Managed { name, id: None, defaults }
        }
        (None, None) => BoundTemplate::None,
    };
    let mut binding = Binding::new(pool.key.to_string(), location, template, origin);
    // A restart annotation that a pool is created with was meant for an earlier node group.
    binding.restart = pool.meta.annotation(names::RESTART).map(str::to_owned);
    binding
}
