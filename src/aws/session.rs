//! Credentials and SDK clients, and the function through which every request is sent.

use super::{AccountClient, Shared, error};
use crate::model::account::{AwsAccess, AwsError, CallerIdentity, Credentials};
use aws_config::{
    BehaviorVersion, ConfigLoader, Region, SdkConfig, profile::ProfileFileCredentialsProvider,
    provider_config::ProviderConfig, retry::RetryConfig, sts::AssumeRoleProvider, timeout::TimeoutConfig,
};
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sdk_eks::{
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
};
use std::{error::Error, sync::Arc, time::Duration};

pub(super) struct Session {
    pub caller: Arc<CallerIdentity>,
    pub credentials: Option<SharedCredentialsProvider>,
    pub eks: aws_sdk_eks::Client,
    pub ec2: aws_sdk_ec2::Client,
    pub autoscaling: aws_sdk_autoscaling::Client,
    pub iam: aws_sdk_iam::Client,
    pub ssm: aws_sdk_ssm::Client,
}

fn create_config_loader(profile: Option<&str>) -> ConfigLoader {
    let loader = aws_config::defaults(BehaviorVersion::v2026_12_14());
    match profile {
        Some(profile) => loader.profile_name(profile),
        None => loader,
    }
}

/// The region of the environment or the profile.
pub async fn load_default_region(profile: Option<&str>) -> Option<String> {
    create_config_loader(profile).no_credentials().load().await.region().map(ToString::to_string)
}

impl Session {
    pub async fn open(access: &AwsAccess, shared: &Shared) -> Result<Arc<Self>, AwsError> {
        let settings = &shared.settings;
        let mut ambient = create_config_loader(settings.profile.as_deref())
            .region(Region::new(access.region.clone()))
            .retry_config(RetryConfig::standard().with_max_attempts(settings.attempts))
            .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(settings.timeout).build());
        // As in the AWS CLI, an explicit profile takes precedence over keys in the environment.
        if let Some(profile) = &settings.profile {
            let provider_config =
                ProviderConfig::without_region().with_region(Some(Region::new(access.region.clone())));
            let provider = ProfileFileCredentialsProvider::builder().configure(&provider_config).profile_name(profile);
            ambient = ambient.credentials_provider(provider.build());
        }
        let config = apply_credentials(ambient.load().await, &access.credentials).await;
        let response = aws_sdk_sts::Client::new(&config).get_caller_identity().send().await;
        let response = shared.record_result("sts", "GetCallerIdentity", response)?;
        let arn = response.arn.unwrap_or_default();
        let partition = arn.split(':').nth(1).unwrap_or("aws").to_owned();
        let account = response.account.unwrap_or_default();
        macro_rules! create_client {
            ($sdk:ident, $service:literal) => {{
                let bucket_key = (account.clone(), access.region.clone(), $service);
                let interceptor = shared.rate_limiter.create_interceptor(&bucket_key);
                $sdk::Client::from_conf($sdk::config::Builder::from(&config).interceptor(interceptor).build())
            }};
        }
        Ok(Arc::new(Self {
            caller: Arc::new(CallerIdentity { account: account.clone(), partition, arn }),
            credentials: config.credentials_provider(),
            eks: create_client!(aws_sdk_eks, "eks"),
            ec2: create_client!(aws_sdk_ec2, "ec2"),
            autoscaling: create_client!(aws_sdk_autoscaling, "autoscaling"),
            iam: create_client!(aws_sdk_iam, "iam"),
            ssm: create_client!(aws_sdk_ssm, "ssm"),
        }))
    }
}

/// Builds one provider per role in the chain, so that each refreshes its credentials from its source on expiry.
async fn apply_credentials(ambient: SdkConfig, credentials: &Credentials) -> SdkConfig {
    let chain = std::iter::successors(Some(credentials), |link| match link {
        Credentials::Role(role) => Some(&role.source),
        Credentials::Ambient | Credentials::Static(_) => None,
    });
    let mut config = ambient;
    for link in chain.collect::<Vec<_>>().into_iter().rev() {
        let provider = match link {
            Credentials::Ambient => continue,
            Credentials::Static(keys) => SharedCredentialsProvider::new(aws_credential_types::Credentials::new(
                &keys.id,
                &keys.secret,
                keys.token.clone(),
                None,
                "identity",
            )),
            Credentials::Role(role) => {
                let mut builder =
                    AssumeRoleProvider::builder(&role.arn).session_name(&role.session_name).configure(&config);
                if let Some(id) = &role.external_id {
                    builder = builder.external_id(id);
                }
                if let Some(policy) = &role.inline_policy {
                    builder = builder.policy(policy);
                }
                if !role.policy_arns.is_empty() {
                    builder = builder.policy_arns(role.policy_arns.clone());
                }
                if let Some(seconds) = role.duration_seconds {
                    builder = builder.session_length(Duration::from_secs(seconds.into()));
                }
                SharedCredentialsProvider::new(builder.build().await)
            }
        };
        config = config.into_builder().credentials_provider(provider).build();
    }
    config
}

impl Shared {
    /// Classifies the error of `result`, if any, and counts the request.
    fn record_result<T, E>(
        &self,
        service: &'static str,
        action: &'static str,
        result: Result<T, SdkError<E, HttpResponse>>,
    ) -> Result<T, AwsError>
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let result = result.map_err(|cause| error::convert_sdk_error(&format!("{service}:{action}"), &cause));
        self.metrics.count_call(service, action, result.as_ref().err().map(|error| error.class));
        result
    }
}

/// An open session. Each service's file adds its requests as methods.
pub(super) struct Calls<'a> {
    pub account: &'a AccountClient,
    pub session: Arc<Session>,
}

impl Calls<'_> {
    /// Waits for the rate limit, sends the request, and counts and classifies the result.
    pub async fn send<T, E>(
        &self,
        service: &'static str,
        action: &'static str,
        request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    ) -> Result<T, AwsError>
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let AccountClient { shared, state, priority } = self.account;
        let bucket_key = (self.session.caller.account.clone(), state.access.region.clone(), service);
        shared.rate_limiter.wait_for_token(&bucket_key, priority).await;
        let result = tokio::select! {
            result = request => result,
            never = priority.signal_slow_response() => match never {},
        };
        if result.as_ref().is_err_and(error::needs_new_session) {
            state.session.invalidate_all();
        }
        shared.record_result(service, action, result)
    }
}
