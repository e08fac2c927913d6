//! Signs the bearer token that `aws eks get-token` prints: a presigned STS `GetCallerIdentity` URL.

use super::AccountClient;
use crate::model::{
    account::{AwsError, ErrorClass},
    bearer_token::{BearerToken, EKS_TOKEN_LIFETIME, EKS_TOKEN_PREFIX},
};
use anyhow::Context;
use aws_credential_types::{Credentials, provider::ProvideCredentials};
use aws_sdk_sts::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign},
    sign::v4::SigningParams,
};
use base64::prelude::*;
use jiff::{SignedDuration, Timestamp};
use std::time::Duration;

const CLUSTER_HEADER: &str = "x-k8s-aws-id";
/// The AWS CLI's value of `X-Amz-Expires`, which EKS ignores.
const URL_LIFETIME: Duration = Duration::from_secs(60);
/// A token stops working when its credentials expire.
const CREDENTIALS_EXPIRY_MARGIN: SignedDuration = SignedDuration::from_secs(30);

impl AccountClient {
    /// Calls AWS only to obtain credentials.
    pub async fn create_eks_token(&self, cluster_name: &str) -> Result<BearerToken, AwsError> {
        let session = self.open_calls().await?.session;
        let sign = async {
            let provider = session.credentials.as_ref().context("no credentials provider is configured")?;
            let credentials = provider.provide_credentials().await?;
            sign_eks_token(credentials, &self.state.access.region, cluster_name, Timestamp::now()).await
        };
        sign.await.map_err(|error| AwsError {
            class: ErrorClass::Denied,
            action: format!("signing a token for EKS cluster {cluster_name}"),
            message: format!("{error:#}"),
        })
    }
}

pub async fn sign_eks_token(
    credentials: Credentials,
    region: &str,
    cluster_name: &str,
    now: Timestamp,
) -> anyhow::Result<BearerToken> {
    // EKS requests the URL, and accepts only STS's public hosts, so a configured endpoint does not apply.
    let endpoint_params = Params::builder().region(region).build()?;
    let endpoint =
        DefaultResolver::new().resolve_endpoint(&endpoint_params).await.map_err(anyhow::Error::from_boxed)?;
    let url = format!("{}/?Action=GetCallerIdentity&Version=2011-06-15", endpoint.url());

    let credentials_expiry = credentials.expiry().map(Timestamp::try_from).transpose()?.unwrap_or(Timestamp::MAX);
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(URL_LIFETIME);
    let identity = credentials.into();
    let params = SigningParams::builder().identity(&identity).region(region).name("sts").time(now.into());
    let params = params.settings(settings).build()?.into();
    let signable =
        SignableRequest::new("GET", &url, [(CLUSTER_HEADER, cluster_name)].into_iter(), SignableBody::empty())?;
    let mut request = http::Request::get(&url).body(())?;
    sign(signable, &params)?.into_parts().0.apply_to_request_http1x(&mut request);

    Ok(BearerToken {
        value: format!("{EKS_TOKEN_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(request.uri().to_string())),
        expires_at: (now + EKS_TOKEN_LIFETIME).min(credentials_expiry.checked_sub(CREDENTIALS_EXPIRY_MARGIN)?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    const SIGNED_AT: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn decode_url(token: &BearerToken) -> String {
        let encoded = token.value.strip_prefix(EKS_TOKEN_PREFIX).unwrap();
        String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(encoded).unwrap()).unwrap()
    }

    #[tokio::test]
    async fn url_equals_that_of_the_aws_cli() {
        // `aws eks get-token --cluster-name demo` with the same credentials, region and time.
        const EXPECTED: &str = "https://sts.eu-west-1.amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15\
            &X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=ASIAEXAMPLE%2F20270115%2Feu-west-1%2Fsts%2Faws4_request\
            &X-Amz-Date=20270115T080000Z&X-Amz-Expires=60&X-Amz-SignedHeaders=host%3Bx-k8s-aws-id&X-Amz-Security-Token=a%2Bb%2Fc%3D\
            &X-Amz-Signature=bd2e53be2386014a7248d8cd40c70753e6862916a78a25cfe65b827e5c7c2243";
        let credentials = Credentials::new("ASIAEXAMPLE", "secret", Some("a+b/c=".into()), None, "test");
        let token = sign_eks_token(credentials, "eu-west-1", "demo", SIGNED_AT).await.unwrap();
        let split_url = |url: &str| url.split(['?', '&']).map(String::from).collect::<BTreeSet<_>>();
        assert_eq!(split_url(&decode_url(&token)), split_url(EXPECTED));
        assert_eq!(token.expires_at, SIGNED_AT + EKS_TOKEN_LIFETIME);
    }

    #[tokio::test]
    async fn host_follows_the_partition_and_expiry_follows_the_credentials() {
        let expiry = SIGNED_AT + SignedDuration::from_mins(5);
        let credentials = Credentials::new("AKIAEXAMPLE", "secret", None, Some(expiry.into()), "test");
        let token = sign_eks_token(credentials, "cn-north-1", "demo", SIGNED_AT).await.unwrap();
        assert!(decode_url(&token).starts_with("https://sts.cn-north-1.amazonaws.com.cn/?"));
        assert_eq!(token.expires_at, expiry - CREDENTIALS_EXPIRY_MARGIN);
    }
}
