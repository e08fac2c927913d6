//! Authenticated requests with a timeout.

use super::token::TokenSource;
use crate::{
    model::{drain::REQUEST_TIMEOUT, workload::WorkloadError},
    util::text::escape_to_one_line,
};
use http::{HeaderValue, StatusCode, header::AUTHORIZATION};
use jiff::Timestamp;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::de::DeserializeOwned;
use serde_json::json;

const MAX_MESSAGE_CHARACTERS: usize = 400;

pub(super) type HttpRequest = http::Request<Vec<u8>>;

/// From `DescribeCluster`, and from nowhere else.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClusterEndpoint {
    pub cluster_name: String,
    pub url: String,
    /// Base64 of PEM.
    pub certificate_authority: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RequestError {
    #[error("HTTP {}: {message}", code.as_u16())]
    Status { code: StatusCode, message: String },
    #[error("{0}")]
    NoResponse(String),
    #[error(transparent)]
    NoToken(WorkloadError),
}

impl From<kube::Error> for RequestError {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            let code = StatusCode::from_u16(status.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            let message: String = status.message.chars().take(MAX_MESSAGE_CHARACTERS).collect();
            return Self::Status { code, message: escape_to_one_line(&message) };
        }
        Self::NoResponse(escape_to_one_line(&anyhow::Error::new(error).root_cause().to_string()))
    }
}

impl From<kube::core::request::Error> for RequestError {
    fn from(error: kube::core::request::Error) -> Self {
        kube::Error::BuildRequest(error).into()
    }
}

impl RequestError {
    pub fn has_code(&self, expected: StatusCode) -> bool {
        matches!(self, Self::Status { code, .. } if *code == expected)
    }
}

pub struct WorkloadClient {
    pub(super) endpoint: ClusterEndpoint,
    client: kube::Client,
    pub tokens: TokenSource,
}

impl WorkloadClient {
    /// Sends no request.
    pub async fn new(endpoint: ClusterEndpoint, tokens: TokenSource) -> Result<Self, WorkloadError> {
        let client = build_client(&endpoint).await.map_err(|error| {
            let ClusterEndpoint { cluster_name, url, .. } = &endpoint;
            WorkloadError::Unreachable(format!(
                "cannot create a client for EKS cluster {cluster_name} at {url}: {error:#}"
            ))
        })?;
        Ok(Self { endpoint, client, tokens })
    }

    pub(super) async fn send_for_json<T: DeserializeOwned>(&self, request: HttpRequest) -> Result<T, RequestError> {
        // `kube::Client::request` logs a body that it cannot parse, and a pod's environment can contain secrets.
        let text = self.send(request, |client, request| async move { client.request_text(request).await }).await?;
        serde_json::from_str(&text).map_err(|error| RequestError::NoResponse(format!("invalid response: {error}")))
    }

    /// Calls `send` with the authorized `request`, and once more with another token after a 401.
    pub(super) async fn send<T, F: Future<Output = kube::Result<T>>>(
        &self,
        request: HttpRequest,
        send: impl Fn(kube::Client, HttpRequest) -> F,
    ) -> Result<T, RequestError> {
        let send_with_retry = async {
            let mut rejected_token = None;
            loop {
                let token = self.tokens.get_token(Timestamp::now()).await.map_err(RequestError::NoToken);
                let token = token.inspect_err(|_| self.tokens.reset_capa_rejection())?;
                let authorized = add_authorization(request.clone(), &token)?;
                let result = send(self.client.clone(), authorized).await.map_err(RequestError::from);
                if !result.as_ref().is_err_and(|error| error.has_code(StatusCode::UNAUTHORIZED)) {
                    return result;
                }
                self.tokens.reject_token(&token).await;
                if rejected_token.replace(token).is_some() {
                    self.tokens.reset_capa_rejection();
                    return result;
                }
            }
        };
        let result = tokio::time::timeout(REQUEST_TIMEOUT.unsigned_abs(), send_with_retry).await;
        result.unwrap_or_else(|_| Err(RequestError::NoResponse(format!("timed out after {REQUEST_TIMEOUT:#}"))))
    }

    /// `operation` completes "cannot ...", as in `list pods`.
    pub(super) fn describe_error(&self, operation: &str, error: RequestError) -> WorkloadError {
        let ClusterEndpoint { cluster_name, url, .. } = &self.endpoint;
        let message = format!("cannot {operation} in EKS cluster {cluster_name} at {url}: {error}");
        if error.has_code(StatusCode::UNAUTHORIZED) {
            WorkloadError::Denied(format!("{message}; the pool's IAM principal needs an access entry"))
        } else if error.has_code(StatusCode::FORBIDDEN)
            || matches!(error, RequestError::NoToken(WorkloadError::Denied(_)))
        {
            WorkloadError::Denied(message)
        } else {
            WorkloadError::Unreachable(message)
        }
    }
}

async fn build_client(endpoint: &ClusterEndpoint) -> anyhow::Result<kube::Client> {
    anyhow::ensure!(endpoint.url.starts_with("https://"), "a bearer token is sent only over HTTPS");
    // Only a Config that is made from a kubeconfig applies HTTPS_PROXY and NO_PROXY.
    let cluster = json!({"server": endpoint.url, "certificate-authority-data": endpoint.certificate_authority});
    let kubeconfig: Kubeconfig = serde_json::from_value(json!({
        "clusters": [{"name": "eks", "cluster": cluster}],
        "contexts": [{"name": "eks", "context": {"cluster": "eks"}}],
        "current-context": "eks",
    }))?;
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // The client's own retry would repeat an eviction after a 429, when the plan that allowed it is out of date.
    config.default_retry = false;
    Ok(config.try_into()?)
}

fn add_authorization(mut request: HttpRequest, token: &str) -> Result<HttpRequest, RequestError> {
    let mut value = HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| RequestError::NoToken(WorkloadError::Denied("the token is not a valid header value".into())))?;
    value.set_sensitive(true);
    request.headers_mut().insert(AUTHORIZATION, value);
    Ok(request)
}
