//! Renders an EKSConfig's bootstrap data, and writes it to the Secret of the same name.

use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        kind::{Kind, ObjectKey},
        names,
        object::{EksConfig, Pool},
        parents::{MachineOwner, Secret},
        status::ConditionType,
    },
    aws::{Freshness, Priority},
    controller::context::Context,
    k8s::{cache::TrackingReader, client::ObjectReader},
    observe,
    resolve::{self, bootstrap, identity, parents::Parents},
    userdata::{self, ClusterJoin, NodeRegistration, UserData},
    util::text::join_items,
    validation,
};
use kube::api::{Patch, PatchParams};
use serde_json::json;
use std::sync::Arc;

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    /// Reported in the EKSConfig's conditions.
    #[error("{0}")]
    Blocked(Diagnostic),
    #[error(transparent)]
    Kube(#[from] kube::Error),
}

impl From<Diagnostic> for SecretError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Blocked(diagnostic)
    }
}

/// The contents of a bootstrap Secret.
#[derive(PartialEq)]
struct BootstrapData {
    user_data: UserData,
    /// The digest of the inputs that `user_data` was rendered from.
    source_digest: String,
}

pub struct SecretWriter<'a> {
    pub context: &'a Context,
    pub config: &'a EksConfig,
    pub parents: &'a Parents,
    pub objects: &'a TrackingReader<'a>,
    pub priority: Priority,
}

impl SecretWriter<'_> {
    /// Writes the Secret unless it is up to date. Adds to `warnings` even if it then fails.
    pub async fn ensure_secret(&self, warnings: &mut Vec<Diagnostic>) -> Result<(), SecretError> {
        self.validate_config(warnings)?;
        let key = &self.config.key;
        let Some((owner_key, owner)) = &self.parents.owner else {
            let message = format!("EKSConfig {key} has no owner reference to a MachinePool or Machine yet");
            return Err(Reason::WaitingForOwner.with_message(message).into());
        };
        let secret_key = key.sibling(Kind::Secret, &key.name);
        let stored = self.read_stored_data(&secret_key).await?;
        // A Machine reads its bootstrap data only once.
        if stored.is_some() && owner_key.kind == Kind::Machine {
            return Ok(());
        }
        let pool = self.read_pool(owner_key, owner).await?;
        let registration = pool.as_deref().map(bootstrap::build_node_registration).unwrap_or_default();
        let mut desired = self.render_data(stored.as_ref(), &registration).await?;
        if let Some(pool) = pool.filter(|pool| !pool.meta.is_claimed()) {
            warnings.push(Reason::PoolRunByCapa.with_message(format!(
                "CAPA manages pool {} and starts a rollout for each change of Secret {secret_key}: an AMI change can \
                 cause two rollouts",
                pool.key
            )));
            // CAPA compares the bytes, and a change of only the taints must not start a rollout.
            if let Some(stored) = &stored
                && differs_only_in_taints(&stored.user_data, &desired.user_data, registration)
            {
                desired.user_data = stored.user_data.clone();
            }
        }
        if stored.as_ref() != Some(&desired) {
            self.write_secret(&secret_key, &desired, &owner.cluster_name).await?;
        }
        Ok(())
    }

    fn validate_config(&self, warnings: &mut Vec<Diagnostic>) -> Result<(), Diagnostic> {
        let config = self.config;
        let lost_fields = resolve::check_lost_fields(&config.find_lost_extension_fields());
        if let Some(diagnostic) = lost_fields.or_else(|| self.parents.check_paused(&config.meta)) {
            return Err(diagnostic);
        }
        let (errors, spec_warnings): (Vec<_>, Vec<_>) =
            validation::check_eksconfig(config).into_iter().partition(Diagnostic::is_error);
        warnings.extend(spec_warnings);
        if errors.is_empty() { Ok(()) } else { Err(Reason::InvalidSpec.with_message(join_items(&errors, "; "))) }
    }

    async fn read_stored_data(&self, secret_key: &ObjectKey) -> Result<Option<BootstrapData>, SecretError> {
        let Some(secret) = self.objects.get::<Secret>(secret_key).await? else { return Ok(None) };
        let key = &self.config.key;
        if secret.meta.find_owner(Kind::EksConfig).as_ref() != Some(key) {
            let message = format!("Secret {secret_key} exists and is not owned by EKSConfig {key}: rename one of them");
            return Err(Reason::SecretNotOwned.with_message(message).into());
        }
        let source_digest = secret.meta.annotation(names::RENDERED_FROM).unwrap_or_default().to_owned();
        Ok(secret
            .data
            .get("value")
            .map(|value| BootstrapData { user_data: UserData::new(value.clone()), source_digest }))
    }

    /// `None` if the owner is a Machine, or references another kind of infrastructure.
    async fn read_pool(&self, owner_key: &ObjectKey, owner: &MachineOwner) -> Result<Option<Arc<Pool>>, SecretError> {
        let (Kind::MachinePool, Some(pool_name)) = (owner_key.kind, &owner.pool_name) else { return Ok(None) };
        let pool_key = owner_key.sibling(Kind::Pool, pool_name);
        let Some(pool) = self.objects.get::<Pool>(&pool_key).await? else {
            let message = format!("{} {pool_key} does not exist yet", Kind::Pool);
            return Err(Reason::WaitingForOwner.with_message(message).into());
        };
        Ok(Some(pool))
    }

    /// Reuses `stored` while its inputs are unchanged, so that a new release's rendering replaces no nodes.
    async fn render_data(
        &self,
        stored: Option<&BootstrapData>,
        registration: &NodeRegistration,
    ) -> Result<BootstrapData, SecretError> {
        let cluster = self.read_cluster_join().await?;
        let values = bootstrap::read_referenced_values(self.config, self.objects).await??;
        let compute_digest =
            |user_data: &UserData| bootstrap::compute_source_digest(self.config, &values, &cluster, user_data);
        let user_data = match stored.filter(|stored| stored.source_digest == compute_digest(&stored.user_data)) {
            Some(stored) => userdata::rewrite_registration(&stored.user_data, registration),
            None => bootstrap::render_bootstrap_data(self.config, &values, &cluster, registration)?,
        };
        Ok(BootstrapData { source_digest: compute_digest(&user_data), user_data })
    }

    async fn read_cluster_join(&self) -> Result<ClusterJoin, SecretError> {
        let (context, status) = (self.context, &self.config.status);
        let location = self.parents.resolve_location(String::new())?;
        let is_control_plane_ready =
            self.parents.control_plane.as_ref().is_some_and(|control_plane| control_plane.ready);
        if !status.ready && !is_control_plane_ready {
            let message = format!("the control plane of EKS cluster {} is not ready", location.cluster);
            return Err(Reason::WaitingForControlPlane.with_message(message).into());
        }
        let namespace = &self.config.key.namespace;
        let access = identity::resolve_access(namespace, &location, self.objects, &context.config.access).await??;
        let account = context.aws.get_account_client(&access, self.priority.clone()).await;
        let is_ready = status
            .conditions
            .iter()
            .any(|condition| condition.r#type == ConditionType::Ready.as_ref() && condition.is_true());
        let freshness = if is_ready { Freshness::Cached } else { Freshness::Fresh };
        Ok(observe::read_cluster_join(&account, &location, freshness).await?)
    }

    async fn write_secret(&self, key: &ObjectKey, data: &BootstrapData, cluster_name: &str) -> kube::Result<()> {
        let owner_reference = json!({
            "apiVersion": Kind::EksConfig.resource().api_version,
            "kind": Kind::EksConfig.to_string(),
            "name": self.config.key.name,
            "uid": self.config.meta.uid,
            "controller": true,
            "blockOwnerDeletion": true,
        });
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": key.name,
                "labels": {names::CLUSTER_LABEL: cluster_name},
                "annotations": {names::RENDERED_FROM: data.source_digest},
                "ownerReferences": [owner_reference],
            },
            "type": "cluster.x-k8s.io/secret",
            "data": {"value": data.user_data.to_base64()},
        });
        let api = self.context.client.api(Kind::Secret, "v1", &key.namespace);
        api.patch_metadata(&key.name, &PatchParams::apply(names::FIELD_MANAGER).force(), &Patch::Apply(secret)).await?;
        self.context.cache.invalidate_secret(key);
        Ok(())
    }
}

fn differs_only_in_taints(stored: &UserData, desired: &UserData, registration: NodeRegistration) -> bool {
    let taints = userdata::read_registration_taints(stored).unwrap_or_default();
    *stored == userdata::rewrite_registration(desired, &NodeRegistration { taints, ..registration })
}
