//! EKS bearer tokens: a presigned STS `GetCallerIdentity` URL whose signature covers the cluster's name.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use aws_sigv4::sign::v4::{calculate_signature, generate_signing_key};
use base64::prelude::*;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use sha2::{Digest, Sha256};

use crate::aws::SECRET_KEY;

const TOKEN_PREFIX: &str = "k8s-aws-v1.";
const MAX_TOKEN_LENGTH: usize = 4096;
/// Counted from `X-Amz-Date`, regardless of `X-Amz-Expires`. It is also the clock skew that STS allows.
const TOKEN_LIFETIME: Duration = Duration::from_secs(15 * 60);
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const SIGNED_HEADERS: &str = "host;x-k8s-aws-id";
const DATE_FORMAT: &str = "%Y%m%dT%H%M%SZ";
const ALLOWED_PARAMETERS: [&str; 9] = [
    "Action",
    "Version",
    "X-Amz-Algorithm",
    "X-Amz-Credential",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-Security-Token",
    "X-Amz-Signature",
    "X-Amz-SignedHeaders",
];
/// SigV4 encodes everything except RFC 3986's unreserved characters.
const SIGV4_ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// A presigned request without its signature.
struct PresignedRequest<'a> {
    host: &'a str,
    cluster_name: &'a str,
    region: &'a str,
    signed_at: Timestamp,
    parameters: &'a BTreeMap<String, String>,
}

impl PresignedRequest<'_> {
    fn encode_query(&self) -> String {
        let pairs =
            self.parameters.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, SIGV4_ENCODED)));
        pairs.collect::<Vec<_>>().join("&")
    }

    fn compute_signature(&self) -> String {
        let canonical_request = format!(
            "GET\n/\n{}\nhost:{}\nx-k8s-aws-id:{}\n\n{SIGNED_HEADERS}\n{}",
            self.encode_query(),
            self.host,
            self.cluster_name,
            hex::encode(Sha256::digest(""))
        );
        let string_to_sign = format!(
            "{ALGORITHM}\n{}\n{}\n{}",
            self.signed_at.strftime(DATE_FORMAT),
            format_credential_scope(self.signed_at, self.region),
            hex::encode(Sha256::digest(canonical_request))
        );
        let signing_key = generate_signing_key(SECRET_KEY, self.signed_at.into(), self.region, "sts");
        calculate_signature(signing_key, string_to_sign.as_bytes())
    }
}

fn format_credential_scope(signed_at: Timestamp, region: &str) -> String {
    format!("{}/{region}/sts/aws4_request", signed_at.strftime("%Y%m%d"))
}

/// The token that `aws eks get-token` would have printed at `signed_at`.
pub fn create_token(access_key: &str, region: &str, cluster_name: &str, signed_at: Timestamp) -> String {
    let parameters = [
        ("Action", "GetCallerIdentity"),
        ("Version", "2011-06-15"),
        ("X-Amz-Algorithm", ALGORITHM),
        ("X-Amz-Credential", &format!("{access_key}/{}", format_credential_scope(signed_at, region))),
        ("X-Amz-Date", &signed_at.strftime(DATE_FORMAT).to_string()),
        ("X-Amz-Expires", "60"),
        ("X-Amz-SignedHeaders", SIGNED_HEADERS),
    ]
    .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let host = &format!("sts.{region}.amazonaws.com");
    let request = PresignedRequest { host, cluster_name, region, signed_at, parameters: &parameters.into() };
    let url = format!("https://{host}/?{}&X-Amz-Signature={}", request.encode_query(), request.compute_signature());
    format!("{TOKEN_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(url))
}

/// AE-4: applies the checks of aws-iam-authenticator and of STS, and returns the access key that signed `token`.
///
/// The URL is never requested. It names STS or, for a client with `AWS_ENDPOINT_URL`, `simulator_endpoint`.
pub fn verify_token(token: &str, cluster_name: &str, simulator_endpoint: &str, now: Timestamp) -> Result<String> {
    let url = decode_url(token)?;
    let is_sts = url.scheme() == "https" && is_sts_host(url.authority());
    let origin = url.origin().ascii_serialization();
    ensure!(is_sts || origin == simulator_endpoint, "the token's URL has origin {origin}, which is not STS");
    ensure!(url.path() == "/", "the token's URL has path {}, expected /", url.path());

    let mut parameters = parse_parameters(&url)?;
    let signature = parameters.remove("X-Amz-Signature").context("the token has no X-Amz-Signature")?;
    let get_parameter = |name: &str| parameters.get(name).with_context(|| format!("the token has no {name}"));
    for (name, expected) in
        [("Action", "GetCallerIdentity"), ("X-Amz-Algorithm", ALGORITHM), ("X-Amz-SignedHeaders", SIGNED_HEADERS)]
    {
        let actual = get_parameter(name)?;
        ensure!(actual == expected, "the token's {name} is {actual}, expected {expected}");
    }
    let expires = get_parameter("X-Amz-Expires")?;
    let is_valid_expiry = expires.parse().is_ok_and(|seconds| Duration::from_secs(seconds) <= TOKEN_LIFETIME);
    ensure!(is_valid_expiry, "the token's X-Amz-Expires is {expires}, expected 0 to 900");
    let signed_at = DateTime::strptime(DATE_FORMAT, get_parameter("X-Amz-Date")?)?.to_zoned(TimeZone::UTC)?.timestamp();
    ensure!(
        now.duration_since(signed_at).unsigned_abs() <= TOKEN_LIFETIME,
        "the token's X-Amz-Date {signed_at} is more than 15 minutes from the current time {now}"
    );

    let (access_key, scope) = get_parameter("X-Amz-Credential")?.split_once('/').unwrap_or_default();
    let region = scope.split('/').nth(1).unwrap_or_default();
    ensure!(scope == format_credential_scope(signed_at, region), "the token's credential scope {scope} is invalid");
    if access_key.starts_with("ASIA") {
        get_parameter("X-Amz-Security-Token")?;
    }
    let request = PresignedRequest { host: url.authority(), cluster_name, region, signed_at, parameters: &parameters };
    ensure!(
        signature == request.compute_signature(),
        "the token's signature does not match cluster {cluster_name} and the simulator's secret access key"
    );
    Ok(access_key.to_owned())
}

fn decode_url(token: &str) -> Result<Url> {
    ensure!(token.len() <= MAX_TOKEN_LENGTH, "the token has {} bytes, more than {MAX_TOKEN_LENGTH}", token.len());
    let encoded =
        token.strip_prefix(TOKEN_PREFIX).with_context(|| format!("the token has no prefix {TOKEN_PREFIX}"))?;
    let url = BASE64_URL_SAFE_NO_PAD.decode(encoded).context("the token is not unpadded base64url")?;
    Url::parse(str::from_utf8(&url)?).context("the token does not contain a URL")
}

fn parse_parameters(url: &Url) -> Result<BTreeMap<String, String>> {
    let mut parameters = BTreeMap::new();
    for (name, value) in url.query_pairs() {
        ensure!(ALLOWED_PARAMETERS.contains(&name.as_ref()), "the token's parameter {name} is not allowed");
        ensure!(parameters.insert(name.to_string(), value.into()).is_none(), "the token repeats parameter {name}");
    }
    Ok(parameters)
}

fn is_sts_host(host: &str) -> bool {
    let prefix = host.strip_suffix(".amazonaws.com").or(host.strip_suffix(".amazonaws.com.cn"));
    prefix.is_some_and(|prefix| matches!(prefix.split('.').next(), Some("sts" | "sts-fips")))
}
