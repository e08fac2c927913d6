//! AWS access for the CLI. It uses the caller's credentials, never a pool's identity.

use crate::{
    api::names,
    aws::{self, AccountClient, AwsClients, Freshness, Priority},
    model::{
        account::{AssumedRole, AwsAccess, Credentials},
        observed::{ObservedState, PlanError},
    },
    operator::config::DEFAULT_AWS_RATE,
};
use anyhow::bail;
use std::{sync::Arc, time::Duration};

/// High enough that the AWS rate limit, not the request latency, bounds the throughput.
pub const MAX_CONCURRENT_TASKS: usize = 64;
/// Longer than a command runs, so that one command sees one snapshot of AWS.
const CACHE_TTL: Duration = Duration::from_secs(3600);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REQUEST_ATTEMPTS: u32 = 4;

#[derive(Clone, Debug, clap::Args)]
pub struct AwsArgs {
    /// AWS profile; SSO profiles are supported [default: $AWS_PROFILE]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// AWS region for pools that specify none [default: $AWS_REGION, or the profile's region]
    #[arg(long, value_name = "NAME", value_parser = parse_region)]
    pub region: Option<String>,
    /// IAM role to assume, for example to read a pool in another account
    #[arg(long, value_name = "ARN")]
    role_arn: Option<String>,
    /// Maximum AWS requests per second for each account, region and service
    #[arg(long, default_value_t = DEFAULT_AWS_RATE, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    aws_rate: u32,
}

/// Validated because the region becomes part of the host name that receives signed requests.
pub fn parse_region(region: &str) -> Result<String, String> {
    let has_valid_characters = region.chars().all(|character| character.is_ascii_alphanumeric() || character == '-');
    if region.is_empty() || !has_valid_characters {
        return Err(format!("{region:?} is not an AWS region name, such as us-east-1"));
    }
    Ok(region.to_owned())
}

impl AwsArgs {
    /// Makes no AWS request.
    pub async fn open_session(&self) -> AwsSession {
        let settings = aws::AwsSettings {
            rate: self.aws_rate,
            timeout: REQUEST_TIMEOUT,
            attempts: MAX_REQUEST_ATTEMPTS,
            session_ttl: CACHE_TTL,
            cache: aws::CacheSettings::with_uniform_ttl(CACHE_TTL),
            profile: self.profile.clone(),
        };
        let default_region = match &self.region {
            Some(region) => Some(region.clone()),
            None => aws::load_default_region(self.profile.as_deref()).await,
        };
        let clients = AwsClients::new(settings, Arc::default());
        AwsSession { clients, credentials: self.build_credentials(), default_region }
    }

    fn build_credentials(&self) -> Credentials {
        let Some(role_arn) = &self.role_arn else { return Credentials::Ambient };
        Credentials::Role(Box::new(AssumedRole {
            arn: role_arn.clone(),
            session_name: names::FIELD_MANAGER.into(),
            duration_seconds: None,
            external_id: None,
            inline_policy: None,
            policy_arns: Vec::new(),
            source: Credentials::Ambient,
        }))
    }
}

pub struct AwsSession {
    clients: AwsClients,
    credentials: Credentials,
    pub default_region: Option<String>,
}

impl AwsSession {
    /// Whether `--role-arn` is set.
    pub fn is_role_assumed(&self) -> bool {
        matches!(self.credentials, Credentials::Role(_))
    }

    pub async fn get_client(&self, region: &str) -> AccountClient {
        let access = AwsAccess { region: region.to_owned(), credentials: self.credentials.clone() };
        self.clients.get_account_client(&access, Priority::high()).await
    }
}

/// Runs the AWS query behind an `ObservedState` getter and returns its result.
pub async fn fetch_observed<T: Clone>(
    client: &AccountClient,
    getter: impl Fn(&ObservedState) -> Result<&T, PlanError>,
) -> anyhow::Result<T> {
    let mut observed = ObservedState::default();
    loop {
        let query = match getter(&observed) {
            Ok(value) => return Ok(value.clone()),
            Err(PlanError::Blocked(diagnostic)) => bail!("{diagnostic}"),
            Err(PlanError::MissingData(query)) => query,
        };
        let response = client.read(&query, Freshness::Fresh).await;
        observed.insert_result(query, response.map(|response| response.result));
    }
}
