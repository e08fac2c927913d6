//! Merges a valid spec with its parents, and fills in the defaults.

use super::{autoscaler::check_autoscaler_provider, parents::Parents};
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        kind::{Kind, ObjectKey},
        names,
        native_fields::NativeFields,
        object::{ClaimState, Pool},
        parents::Secret,
        pool::{AmiType, AmiUpdates, KubernetesUpdates, PoolSpec},
        warm_pool::WarmPoolConfig,
    },
    k8s::client::ObjectReader,
    model::{
        desired::{
            ByoVersion, DesiredNetwork, DesiredNodegroup, DesiredRole, DesiredRollout, DesiredScaling, DesiredSize,
            DesiredTemplate, ManagedTemplate, UserDataSource,
        },
        launch_template::compute_user_data_digest,
        window::MaintenanceWindow,
    },
    userdata::UserData,
    util::json::{self, get_non_empty},
};

pub(super) async fn resolve_desired(
    pool: &Pool,
    parents: &Parents,
    warnings: Vec<Diagnostic>,
    objects: &impl ObjectReader,
) -> kube::Result<DesiredNodegroup> {
    let owner = parents.require_owner().ok();
    let is_byo = pool.spec.byo_template_id().is_some();
    let template = if is_byo { None } else { pool.spec.aws_launch_template.as_deref() };
    let secret_user_data = match template.and_then(|template| template.user_data_secret()) {
        Some(reference) => {
            let key = pool.key.sibling(Kind::Secret, &reference.name);
            read_secret_data(key, get_non_empty(&reference.key).unwrap_or("value"), objects).await?
        }
        None => UserDataSource::None,
    };
    let has_bootstrap = owner.is_some_and(|owner| owner.has_config_ref || owner.data_secret_name.is_some());
    let can_use_bootstrap = template.is_some() && !secret_user_data.is_some();
    let bootstrap = match owner.and_then(|owner| owner.data_secret_name.as_ref()) {
        _ if !has_bootstrap || !can_use_bootstrap => UserDataSource::None,
        Some(name) => read_secret_data(pool.key.sibling(Kind::Secret, name), "value", objects).await?,
        // AMI-5: a node group cannot switch to or from a custom AMI, so the template waits for the data.
        None => UserDataSource::Pending(
            Reason::WaitingForSecret.with_message("the MachinePool's bootstrap config has no Secret yet"),
        ),
    };
    let mut desired = build_desired(pool, &pool.spec, parents, &secret_user_data, &bootstrap);
    desired.warnings = warnings;
    desired.warnings.extend(owner.and_then(check_autoscaler_provider));
    desired.has_explicit_al2 = desired.ami_type == Some(AmiType::Al2X86) && objects.has_own_pool_crd().await;
    // A ClusterClass requires a bootstrap template, so the user cannot remove the unused data.
    let is_from_cluster_class = pool.meta.label(names::TOPOLOGY_OWNED_LABEL).is_some();
    if has_bootstrap && !can_use_bootstrap && !is_from_cluster_class {
        let cause = if secret_user_data.is_some() {
            "userData.secretRef replaces it"
        } else {
            "only a managed launch template can carry it"
        };
        desired.warnings.push(
            Reason::NoEffect
                .with_message(format!("the MachinePool's bootstrap data does not reach the nodes, as {cause}")),
        );
    }
    if pool.is_takeover() {
        let baseline = pool.meta.annotation(names::BASELINE).and_then(|text| serde_json::from_str(text).ok());
        desired.baseline = Some(Box::new(build_desired(
            pool,
            baseline.as_ref().unwrap_or(&pool.spec),
            parents,
            &UserDataSource::None,
            &bootstrap,
        )));
    }
    if pool.meta.claim_state() == ClaimState::HandingBack {
        desired.hand_back = Some(list_hand_back_blockers(pool, &find_fields_blocking_hand_back(pool, objects).await));
    }
    Ok(desired)
}

async fn read_secret_data(secret: ObjectKey, key: &str, objects: &impl ObjectReader) -> kube::Result<UserDataSource> {
    Ok(match objects.get::<Secret>(&secret).await?.as_ref().and_then(|secret| secret.data.get(key)) {
        // An emptied Secret is a mistake or a rotation in progress, not a request for nodes without user data.
        Some(bytes) if bytes.trim_ascii().is_empty() => UserDataSource::Pending(
            Reason::WaitingForSecret.with_message(format!("key {key} of Secret {} is empty", secret.name)),
        ),
        Some(bytes) => UserDataSource::Ready { secret, data: UserData::new(bytes.clone()) },
        None => UserDataSource::Pending(
            Reason::WaitingForSecret.with_message(format!("Secret {} is missing, or has no key {key}", secret.name)),
        ),
    })
}

pub(super) fn derive_template_name(pool: &Pool, parents: &Parents) -> String {
    let control_plane = parents.control_plane.as_ref().map(|control_plane| control_plane.name.as_str());
    format!("{}-{}", get_non_empty(&pool.spec.eks_cluster_name).or(control_plane).unwrap_or_default(), pool.key.name)
}

fn build_desired(
    pool: &Pool,
    spec: &PoolSpec,
    parents: &Parents,
    secret_user_data: &UserDataSource,
    bootstrap: &UserDataSource,
) -> DesiredNodegroup {
    let clone_non_empty = |text: &Option<String>| get_non_empty(text).map(str::to_owned);
    let owner = parents.require_owner().ok();
    let version = owner.map_or_else(|| clone_non_empty(&spec.version), |owner| owner.version.clone());
    let template = match (spec.byo_template_id(), spec.aws_launch_template.as_deref()) {
        (Some(id), Some(template)) => {
            let version = template.version_number.map(ByoVersion::Pinned).or(template.follow.map(ByoVersion::Follow));
            DesiredTemplate::Byo { id: id.to_owned(), version: version.unwrap_or(ByoVersion::KeepRunning) }
        }
        (None, Some(template)) => DesiredTemplate::Managed(Box::new(ManagedTemplate {
            spec: template.clone(),
            secret_user_data: secret_user_data.clone(),
            version_text: version.clone(),
            derived_name: derive_template_name(pool, parents),
        })),
        (_, None) => DesiredTemplate::None,
    };
    let scaling = spec.scaling.unwrap_or_default();
    let fixed_size =
        owner.map_or(scaling.desired_size, |owner| (!owner.is_autoscaled).then(|| owner.replicas.unwrap_or(1)));
    let initial = owner.and_then(|owner| owner.replicas).or(scaling.initial_size).or(scaling.min_size).unwrap_or(1);
    let zones = match owner {
        Some(owner) if spec.availability_zones.is_empty() => &owner.failure_domains,
        _ => &spec.availability_zones,
    };
    let mut tags = parents.control_plane.as_ref().map(|parent| parent.additional_tags.clone()).unwrap_or_default();
    tags.extend(spec.additional_tags.clone());
    let rollout = spec.rollout.clone().unwrap_or_default();
    let user_data_digests =
        [secret_user_data, bootstrap].map(|source| source.data().ok().flatten().map(compute_user_data_digest));
    let manages_warm_pool = pool.binding().is_some_and(|binding| binding.manages_warm_pool);
    let user_spec = PoolSpec { provider_id_list: Vec::new(), ..spec.clone() };
    let compute_spec_digest =
        |spec: &PoolSpec| json::compute_digest(&(spec, &version, fixed_size, zones, &tags, &user_data_digests));
    DesiredNodegroup {
        digest: compute_spec_digest(&user_spec),
        digest_without_role_name: compute_spec_digest(&PoolSpec { role_name: None, ..user_spec }),
        parents_digest: json::compute_digest(&(&version, fixed_size, zones, &tags, &user_data_digests)),
        template,
        kubernetes: version.and_then(|version| version.parse().ok()),
        release: clone_non_empty(&spec.ami_version),
        ami_type: spec.ami_type,
        has_explicit_al2: false,
        instance_types: spec.all_instance_types(),
        capacity_type: spec.effective_capacity_type(),
        disk_size: spec.disk_size,
        network: DesiredNetwork {
            subnet_ids: spec.subnet_ids.iter().cloned().collect(),
            zones: zones.iter().cloned().collect(),
            subnet_type: spec.availability_zone_subnet_type,
            ssh: spec.remote_access.clone(),
        },
        size: DesiredScaling {
            min: scaling.min_size,
            max: scaling.max_size,
            desired: fixed_size.map_or(DesiredSize::Autoscaled { initial }, DesiredSize::Fixed),
        },
        labels: spec.labels.clone(),
        taints: spec.taints.iter().map(Into::into).collect(),
        update: spec.update_config.unwrap_or_default().normalize(),
        repair: spec.node_repair_config.clone().unwrap_or_default().normalize(),
        warm_pool: spec.warm_pool_config.or(manages_warm_pool.then(WarmPoolConfig::default)),
        tags,
        hooks: spec.lifecycle_hooks.iter().map(Into::into).collect(),
        role: DesiredRole {
            name: clone_non_empty(&spec.role_name),
            path: clone_non_empty(&spec.role_path),
            boundary: clone_non_empty(&spec.role_permissions_boundary),
            policies: spec.role_additional_policies.iter().cloned().collect(),
        },
        rollout: DesiredRollout {
            hold: rollout.hold == Some(true),
            window: rollout.window.and_then(|window| MaintenanceWindow::parse(&window).ok()),
            force: rollout.force == Some(true),
            ami_updates: rollout.ami_updates.unwrap_or(AmiUpdates::Manual),
            follows_control_plane: rollout.kubernetes_updates == Some(KubernetesUpdates::Automatic),
        },
        adopt: spec.adopt == Some(true),
        control_plane: parents.control_plane.clone(),
        bootstrap: bootstrap.clone(),
        baseline: None,
        hand_back: None,
        warnings: Vec::new(),
    }
}

/// The extension fields of a pool that is being handed back, except those that the installed CAPA release declares.
pub(super) async fn find_fields_blocking_hand_back(pool: &Pool, objects: &impl ObjectReader) -> Vec<&'static str> {
    if pool.meta.claim_state() != ClaimState::HandingBack || pool.extension_fields.is_empty() {
        return Vec::new();
    }
    let crd_key = Kind::CustomResourceDefinition.key("", &Kind::Pool.crd_name());
    // If the CRD cannot be read, every field blocks.
    let native_fields = objects.get::<NativeFields>(&crd_key).await.ok().flatten().unwrap_or_default();
    native_fields.find_extension_paths(&pool.extension_fields).into_iter().collect()
}

fn list_hand_back_blockers(pool: &Pool, blocking_fields: &[&str]) -> Vec<String> {
    let spec = &pool.spec;
    let describe_field = |path: &&str| match *path {
        "awsLaunchTemplate.id" | "eksClusterName" => format!("it does not know spec.{path}, which cannot be removed"),
        _ => format!("it does not know this use of spec.{path}"),
    };
    let mut blockers: Vec<_> = blocking_fields.iter().map(describe_field).collect();
    if let Some(binding) = pool.binding().filter(|binding| binding.uses_second_name || binding.replacement.is_some()) {
        blockers.push(format!(
            "it would create node group {} again while {} exists: run `ekspool rollout restart` to return to that name",
            binding.location.nodegroup,
            names::derive_second_nodegroup_name(&binding.location.nodegroup)
        ));
    }
    if spec.scaling.is_some_and(|scaling| scaling.min_size.is_none() || scaling.max_size.is_none()) {
        blockers.push("it needs both spec.scaling.minSize and maxSize".into());
    }
    if spec.aws_launch_template.is_some() && get_non_empty(&spec.instance_type).is_some() {
        blockers.push("it rejects spec.instanceType together with a launch template".into());
    }
    blockers
}
