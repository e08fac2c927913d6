//! The only module that uses SDK types: clients, credentials, rate limits, the response cache and error classes.

mod autoscaling;
mod cache;
mod ec2;
mod eks;
mod eks_token;
mod error;
mod iam;
mod invalidation;
mod launch_template;
mod metrics;
mod rate_limit;
mod resources;
mod session;
mod template_network;
mod unmanaged_settings;

pub use cache::{CacheSettings, CachedResult, Freshness};
pub use eks_token::sign_eks_token;
pub use metrics::AwsMetrics;
pub use rate_limit::Priority;
pub use session::load_default_region;

use crate::model::{
    account::{AwsAccess, AwsError, ErrorClass},
    mutation::{AwsMutation, MutationResponse, TagTarget},
    observed::{Query, QueryResult},
};
use futures::FutureExt;
use launch_template::TemplateSelector;
use session::{Calls, Session};
use std::{str::FromStr, sync::Arc, time::Duration};

#[derive(Clone, Debug)]
pub struct AwsSettings {
    /// Requests per second, for each account, region and service.
    pub rate: u32,
    /// The timeout of one attempt.
    pub timeout: Duration,
    /// The maximum number of attempts per request.
    pub attempts: u32,
    /// The interval at which credentials are reloaded and clients rebuilt. Rejected credentials are reloaded at once.
    pub session_ttl: Duration,
    pub cache: CacheSettings,
    /// A named profile, for the CLI.
    pub profile: Option<String>,
}

pub struct AwsClients {
    shared: Arc<Shared>,
    accounts: moka::future::Cache<AwsAccess, Arc<AccountState>>,
}

struct Shared {
    settings: AwsSettings,
    rate_limiter: rate_limit::RateLimiter,
    metrics: Arc<AwsMetrics>,
}

/// The session and the cache of one set of credentials in one region.
struct AccountState {
    access: AwsAccess,
    session: moka::future::Cache<(), Arc<Session>>,
    cache: cache::ResponseCache,
}

/// Sends requests with one set of credentials, at one priority.
#[derive(Clone)]
pub struct AccountClient {
    shared: Arc<Shared>,
    state: Arc<AccountState>,
    priority: Priority,
}

impl AwsClients {
    pub fn new(settings: AwsSettings, metrics: Arc<AwsMetrics>) -> Self {
        let idle_timeout = settings.session_ttl.max(settings.cache.idle_timeout);
        let accounts = moka::future::Cache::builder().time_to_idle(idle_timeout).build();
        Self {
            shared: Arc::new(Shared { rate_limiter: rate_limit::RateLimiter::new(settings.rate), settings, metrics }),
            accounts,
        }
    }

    pub async fn get_account_client(&self, access: &AwsAccess, priority: Priority) -> AccountClient {
        let state = self.accounts.get_with_by_ref(access, async {
            let settings = &self.shared.settings;
            let session = moka::future::Cache::builder().time_to_live(settings.session_ttl).build();
            Arc::new(AccountState { access: access.clone(), session, cache: cache::create_cache(settings.cache) })
        });
        AccountClient { shared: self.shared.clone(), state: state.await, priority }
    }
}

impl AccountClient {
    /// Concurrent callers share one attempt to open the session. An error is not cached.
    async fn open_calls(&self) -> Result<Calls<'_>, AwsError> {
        let session = self.state.session.try_get_with((), Session::open(&self.state.access, &self.shared).boxed());
        Ok(Calls { account: self, session: session.await.map_err(Arc::unwrap_or_clone)? })
    }

    async fn fetch(&self, query: &Query) -> Result<QueryResult, AwsError> {
        let calls = self.open_calls().await?;
        // Boxed, since the SDK's futures are tens of kilobytes each and every reconcile would reserve the size of the largest.
        macro_rules! fetch {
            ($variant:ident, $call:expr) => {
                QueryResult::$variant(Arc::new($call.boxed().await?))
            };
        }
        Ok(match query {
            Query::Caller(()) => QueryResult::Caller(calls.session.caller.clone()),
            Query::Cluster(name) => fetch!(Cluster, calls.describe_cluster(name)),
            Query::ClusterNames(()) => fetch!(ClusterNames, calls.list_clusters()),
            Query::Nodegroup(id) => fetch!(Nodegroup, calls.describe_nodegroup(id)),
            Query::NodegroupNames(cluster) => fetch!(NodegroupNames, calls.list_nodegroups(cluster)),
            Query::Update((group, id)) => fetch!(Update, calls.describe_update(group, id)),
            Query::UpdateIds(group) => fetch!(UpdateIds, calls.list_updates(group)),
            Query::AutoScalingGroup(name) => {
                let mut found = calls.describe_auto_scaling_groups(std::slice::from_ref(name)).boxed().await?;
                QueryResult::AutoScalingGroup(found.remove(name).into())
            }
            Query::Hooks(group) => fetch!(Hooks, calls.describe_lifecycle_hooks(group)),
            Query::Template(id) => fetch!(Template, calls.describe_template(TemplateSelector::Id(id))),
            Query::TemplateByName(name) => {
                fetch!(TemplateByName, calls.describe_template(TemplateSelector::Name(name)))
            }
            Query::Templates(()) => fetch!(Templates, calls.list_templates()),
            Query::TemplateData(version) => fetch!(TemplateData, calls.describe_template_version(version)),
            Query::VersionNumbers(id) => fetch!(VersionNumbers, calls.list_template_versions(id)),
            Query::Image(id) => fetch!(Image, calls.describe_image(id)),
            Query::NewestImage(search) => fetch!(NewestImage, calls.find_newest_image(search)),
            Query::Parameter(name) => fetch!(Parameter, calls.get_parameter(name)),
            Query::Architectures(name) => fetch!(Architectures, calls.list_supported_architectures(name)),
            Query::InstanceCapacity(name) => fetch!(InstanceCapacity, calls.describe_instance_capacity(name)),
            Query::OfferedZones(name) => fetch!(OfferedZones, calls.list_offered_zones(name)),
            Query::ResourceExists(resource) => fetch!(ResourceExists, calls.check_resource_exists(resource)),
            Query::Subnets(vpc) => fetch!(Subnets, calls.list_subnets(vpc)),
            Query::SecurityGroups(filters) => fetch!(SecurityGroups, calls.find_security_groups(filters)),
            Query::Role(name) => fetch!(Role, calls.get_role(name)),
            Query::RolePolicies(name) => fetch!(RolePolicies, calls.list_role_policies(name)),
            Query::RoleInstanceProfiles(name) => fetch!(RoleInstanceProfiles, calls.list_role_instance_profiles(name)),
            Query::PoolExists(_)
            | Query::Stages(())
            | Query::SourceVersions(_)
            | Query::StageWait(_)
            | Query::WaitingAdopter(_)
            | Query::TerminatingProviderIds(())
            | Query::Workload(_)
            | Query::ConflictingPool(_)
            | Query::RoleUser(_)
            | Query::RunningRolloutCount(())
            | Query::CanaryStatus(_) => {
                return Err(AwsError {
                    class: ErrorClass::Rejected,
                    action: format!("{query:?}"),
                    message: "this is not an AWS query".into(),
                });
            }
        })
    }

    pub async fn mutate(&self, mutation: &AwsMutation, token: &str) -> Result<MutationResponse, AwsError> {
        let calls = self.open_calls().await?;
        let call = match mutation {
            AwsMutation::CreateNodegroup(id, request) => calls.create_nodegroup(id, request, token).boxed(),
            AwsMutation::UpdateNodegroupVersion(id, request) => {
                calls.update_nodegroup_version(id, request, token).boxed()
            }
            AwsMutation::UpdateNodegroupConfig(id, request) => {
                calls.update_nodegroup_config(id, request, token).boxed()
            }
            AwsMutation::DeleteNodegroup(id) => calls.delete_nodegroup(id).boxed(),
            AwsMutation::Tag(TagTarget::Nodegroup { arn, .. }, tags) => calls.tag_nodegroup(arn, tags).boxed(),
            AwsMutation::Untag(TagTarget::Nodegroup { arn, .. }, keys) => calls.untag_nodegroup(arn, keys).boxed(),
            AwsMutation::Tag(TagTarget::AutoScalingGroup(name), tags) => {
                calls.tag_auto_scaling_group(name, tags).boxed()
            }
            AwsMutation::Untag(TagTarget::AutoScalingGroup(name), keys) => {
                calls.untag_auto_scaling_group(name, keys).boxed()
            }
            AwsMutation::Tag(TagTarget::Template(id), tags) => calls.tag_template(id, tags).boxed(),
            AwsMutation::Untag(TagTarget::Template(id), keys) => calls.untag_template(id, keys).boxed(),
            AwsMutation::Tag(TagTarget::Role(name), tags) => calls.tag_role(name, tags).boxed(),
            AwsMutation::Untag(TagTarget::Role(name), keys) => calls.untag_role(name, keys).boxed(),
            AwsMutation::CreateTemplate { name, data, tags } => calls.create_template(name, data, tags, token).boxed(),
            AwsMutation::CreateTemplateVersion(template, data) => {
                calls.create_template_version(template, data, token).boxed()
            }
            AwsMutation::DeleteTemplateVersions(template, versions) => {
                calls.delete_template_versions(template, versions).boxed()
            }
            AwsMutation::DeleteTemplate(template) => calls.delete_template(template).boxed(),
            AwsMutation::PutHook { group, hook } => calls.put_lifecycle_hook(group, hook).boxed(),
            AwsMutation::DeleteHook { group, name } => calls.delete_lifecycle_hook(group, name).boxed(),
            AwsMutation::CreateRole { name, path, boundary, tags } => {
                calls.create_role(name, path.clone(), boundary.clone(), tags).boxed()
            }
            AwsMutation::AttachPolicy { role, policy } => calls.attach_policy(role, policy).boxed(),
            AwsMutation::DetachPolicy { role, policy } => calls.detach_policy(role, policy).boxed(),
            AwsMutation::SetBoundary { role, boundary } => {
                calls.set_permissions_boundary(role, boundary.as_deref()).boxed()
            }
            AwsMutation::DeleteRole(name) => calls.delete_role(name).boxed(),
        };
        match call.await {
            Err(error) if mutation.is_destructive() && error.class == ErrorClass::NotFound => {
                Ok(MutationResponse::Done)
            }
            response => response,
        }
    }
}

/// Converts a `NotFound` error to `None`.
fn ignore_not_found<T>(result: Result<T, AwsError>) -> Result<Option<T>, AwsError> {
    match result {
        Err(error) if error.class == ErrorClass::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Calls `fetch_page` with each continuation token. The SDK's paginators would bypass the rate limiter.
async fn collect_pages<T, F>(fetch_page: impl Fn(Option<String>) -> F) -> Result<Vec<T>, AwsError>
where
    F: Future<Output = Result<(Option<Vec<T>>, Option<String>), AwsError>>,
{
    let (mut items, mut token) = (Vec::new(), None);
    loop {
        let (page_items, next_token) = fetch_page(token).await?;
        items.extend(page_items.unwrap_or_default());
        token = next_token.filter(|token| !token.is_empty());
        if token.is_none() {
            return Ok(items);
        }
    }
}

fn non_empty_list<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    Some(items.into_iter().collect::<Vec<_>>()).filter(|items| !items.is_empty())
}

/// Converts an SDK enum to any type that parses its wire value.
fn parse_sdk_enum<T: FromStr>(value: Option<impl AsRef<str>>) -> Option<T> {
    value?.as_ref().parse().ok()
}

fn non_empty_text(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}
