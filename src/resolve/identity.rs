//! Which AWS credentials a namespace may use. This is checked on every reconcile, regardless of the binding.

use crate::{
    api::{
        binding::NodegroupLocation,
        diagnostic::{Diagnostic, Reason},
        kind::Kind,
        names,
        object::Meta,
        parents::{Identity, IdentityRef, Secret},
    },
    k8s::client::ObjectReader,
    model::account::{AssumedRole, AwsAccess, Credentials, StaticCredentials},
    util::json::get_non_empty,
};
use std::{collections::BTreeMap, sync::Arc};

/// Limits the length of a role chain, so that a cycle terminates.
const MAX_CHAIN_LENGTH: usize = 8;

/// The operator settings that decide a pool's credentials and ownership.
#[derive(Clone, Debug, Default)]
pub struct AccessSettings {
    pub standalone: StandaloneAccess,
    pub default_region: Option<String>,
    /// The namespace of the Secrets of static identities.
    pub identity_namespace: String,
    /// The UID of the `kube-system` namespace. If it is unknown, each pool's binding supplies it.
    pub management_cluster: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub enum StandaloneAccess {
    /// These namespaces, each with the ARN of the role to assume for it, if any.
    Only(BTreeMap<String, Option<String>>),
    /// The CLI, which uses its caller's credentials for every pool.
    #[default]
    AsCaller,
}

impl StandaloneAccess {
    pub fn namespaces(&self) -> Vec<&str> {
        match self {
            Self::Only(allowed) => allowed.keys().map(String::as_str).collect(),
            Self::AsCaller => Vec::new(),
        }
    }
}

/// A chain of identities, each of which allows the namespace.
struct IdentityChain {
    /// From the last role that is assumed to the first.
    roles: Vec<Arc<Identity>>,
    /// Unset for the operator's own credentials.
    static_identity: Option<Arc<Identity>>,
}

fn reject<T>(message: String) -> Result<T, Diagnostic> {
    Err(Reason::IdentityRefused.with_message(message))
}

pub fn reject_standalone_namespace(namespace: &str) -> Diagnostic {
    Reason::IdentityRefused.with_message(format!(
        "standalone pools are not allowed in namespace {namespace}: run the operator with --standalone-namespace {namespace}"
    ))
}

pub async fn resolve_access(
    namespace: &str,
    location: &NodegroupLocation,
    objects: &impl ObjectReader,
    settings: &AccessSettings,
) -> kube::Result<Result<AwsAccess, Diagnostic>> {
    // The region becomes part of a host name that signed requests are sent to.
    if !location.region.chars().all(|character| character.is_ascii_alphanumeric() || character == '-') {
        return Ok(reject(format!("{:?} is not a region", location.region)));
    }
    let credentials = match (&settings.standalone, &location.capi_cluster) {
        (StandaloneAccess::AsCaller, _) => Ok(Credentials::Ambient),
        (StandaloneAccess::Only(allowed), None) => match allowed.get(namespace).cloned() {
            Some(Some(role_arn)) => {
                Ok(assume_role(&Identity { role_arn, ..Identity::default() }, Credentials::Ambient))
            }
            Some(None) => Ok(Credentials::Ambient),
            None => Err(reject_standalone_namespace(namespace)),
        },
        (StandaloneAccess::Only(_), Some(_)) => match read_chain(namespace, location, objects).await? {
            Ok(chain) => build_credentials(&chain, objects, settings).await?,
            Err(rejection) => Err(rejection),
        },
    };
    Ok(credentials.map(|credentials| AwsAccess { region: location.region.clone(), credentials }))
}

/// Whether a pool in `namespace` is allowed an identity that may belong to `account`. Only a role's ARN reveals its
/// account without a call.
pub async fn may_reach_account(
    namespace: &str,
    location: &NodegroupLocation,
    account: &str,
    objects: &impl ObjectReader,
    settings: &AccessSettings,
) -> kube::Result<bool> {
    let role_arn = match (&settings.standalone, &location.capi_cluster) {
        (StandaloneAccess::AsCaller, None) => None,
        (StandaloneAccess::Only(allowed), None) => match allowed.get(namespace) {
            Some(role_arn) => role_arn.clone(),
            None => return Ok(false),
        },
        (_, Some(_)) => match read_chain(namespace, location, objects).await? {
            Ok(chain) => chain.roles.first().map(|role| role.role_arn.clone()),
            Err(_) => return Ok(false),
        },
    };
    Ok(role_arn.as_deref().and_then(|arn| arn.split(':').nth(4)).is_none_or(|role_account| role_account == account))
}

/// Follows `sourceIdentityRef` to its end. A missing reference means the controller identity, so that the operator's
/// own credentials are never used without its `allowedNamespaces`.
async fn read_chain(
    namespace: &str,
    location: &NodegroupLocation,
    objects: &impl ObjectReader,
) -> kube::Result<Result<IdentityChain, Diagnostic>> {
    let (mut roles, mut reference) = (Vec::new(), location.identity.clone());
    while roles.len() < MAX_CHAIN_LENGTH {
        let IdentityRef { kind, name } = reference
            .unwrap_or_else(|| IdentityRef { kind: Kind::ControllerIdentity.to_string(), name: "default".into() });
        let kind = match kind.parse() {
            Ok(Kind::ControllerIdentity) if name != "default" => {
                return Ok(reject(format!("{kind} must be named default, not {name}")));
            }
            Ok(kind @ (Kind::ControllerIdentity | Kind::RoleIdentity | Kind::StaticIdentity)) => kind,
            _ => return Ok(reject(format!("identityRef names the unknown kind {kind}"))),
        };
        let Some(identity) = objects.get::<Identity>(&kind.key("", &name)).await? else {
            return Ok(reject(format!("{kind} {name} does not exist")));
        };
        if !allows_namespace(&identity, namespace, objects).await? {
            return Ok(reject(format!("{kind} {name} does not list namespace {namespace} in spec.allowedNamespaces")));
        }
        if kind != Kind::RoleIdentity {
            return Ok(Ok(IdentityChain {
                roles,
                static_identity: (kind == Kind::StaticIdentity).then_some(identity),
            }));
        }
        reference = identity.source_identity_ref.clone();
        roles.push(identity);
    }
    Ok(reject(format!("the chain of sourceIdentityRef loops, or has more than {MAX_CHAIN_LENGTH} links")))
}

async fn allows_namespace(identity: &Identity, namespace: &str, objects: &impl ObjectReader) -> kube::Result<bool> {
    let Some(allowed) = &identity.allowed_namespaces else { return Ok(false) };
    if allowed.allows_by_name(namespace) {
        return Ok(true);
    }
    let metadata = objects.get::<Meta>(&Kind::Namespace.key("", namespace)).await?;
    Ok(metadata.is_some_and(|metadata| allowed.allows_by_labels(&metadata.labels)))
}

async fn build_credentials(
    chain: &IdentityChain,
    objects: &impl ObjectReader,
    settings: &AccessSettings,
) -> kube::Result<Result<Credentials, Diagnostic>> {
    let root = match &chain.static_identity {
        Some(identity) => read_static_credentials(identity, objects, settings).await?,
        None => Ok(Credentials::Ambient),
    };
    Ok(root.map(|root| chain.roles.iter().rev().fold(root, |source, role| assume_role(role, source))))
}

async fn read_static_credentials(
    identity: &Identity,
    objects: &impl ObjectReader,
    settings: &AccessSettings,
) -> kube::Result<Result<Credentials, Diagnostic>> {
    let key = Kind::Secret.key(&settings.identity_namespace, &identity.secret_ref);
    let secret = objects.get::<Secret>(&key).await?;
    let read_value = |name: &str| {
        // `echo` leaves a trailing newline in a Secret that was created by hand.
        let value = String::from_utf8_lossy(secret.as_ref()?.data.get(name)?).trim().to_owned();
        (!value.is_empty()).then_some(value)
    };
    Ok(match (read_value("AccessKeyID"), read_value("SecretAccessKey")) {
        (Some(id), Some(secret)) => {
            Ok(Credentials::Static(StaticCredentials { id, secret, token: read_value("SessionToken") }))
        }
        _ => reject(format!("Secret {key} is missing, or lacks AccessKeyID or SecretAccessKey")),
    })
}

fn assume_role(role: &Identity, source: Credentials) -> Credentials {
    Credentials::Role(Box::new(AssumedRole {
        arn: role.role_arn.clone(),
        session_name: get_non_empty(&role.session_name).unwrap_or(names::FIELD_MANAGER).to_owned(),
        duration_seconds: role.duration_seconds,
        external_id: get_non_empty(&role.external_id).map(str::to_owned),
        inline_policy: get_non_empty(&role.inline_policy).map(str::to_owned),
        policy_arns: role.policy_arns.clone(),
        source,
    }))
}
