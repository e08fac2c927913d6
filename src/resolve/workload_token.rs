//! The bearer token in the Secret `<cluster>-kubeconfig` that CAPA writes.

use crate::{
    api::{kind::Kind, parents::Secret},
    k8s::client::ObjectReader,
    model::{
        bearer_token::{BearerToken, EKS_TOKEN_LIFETIME, EKS_TOKEN_PREFIX},
        desired::ResolvedPool,
    },
};
use base64::prelude::*;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde_json::Value;

/// `None` for a standalone pool, and if the Secret is missing or has no token.
pub async fn read_capa_token(pool: &ResolvedPool, objects: &impl ObjectReader) -> kube::Result<Option<BearerToken>> {
    let Some(cluster_name) = &pool.binding.location.capi_cluster else { return Ok(None) };
    let secret = objects.get::<Secret>(&pool.key.sibling(Kind::Secret, &format!("{cluster_name}-kubeconfig"))).await?;
    Ok(secret.and_then(|secret| extract_token(secret.data.get("value")?)))
}

/// Whoever can write the Secret controls it, so its server, `exec` and file paths are never used.
fn extract_token(kubeconfig: &[u8]) -> Option<BearerToken> {
    let kubeconfig: Value = serde_yaml::from_slice(kubeconfig).ok()?;
    let find_entry =
        |list: &str, name: &Value| kubeconfig[list].as_array()?.iter().find(|entry| entry["name"] == *name);
    let context = find_entry("contexts", &kubeconfig["current-context"]);
    let user = context.and_then(|context| find_entry("users", &context["context"]["user"]));
    let value = user.unwrap_or(&kubeconfig["users"][0])["user"]["token"].as_str()?;
    if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic()) {
        return None;
    }
    Some(BearerToken { value: value.into(), expires_at: parse_expiry(value).unwrap_or(Timestamp::MAX) })
}

fn parse_expiry(token: &str) -> Option<Timestamp> {
    let url = BASE64_URL_SAFE_NO_PAD.decode(token.strip_prefix(EKS_TOKEN_PREFIX)?).ok()?;
    let date = str::from_utf8(&url).ok()?.split(['?', '&']).find_map(|pair| pair.strip_prefix("X-Amz-Date="))?;
    let signed_at = TimeZone::UTC.to_timestamp(DateTime::strptime("%Y%m%dT%H%M%SZ", date).ok()?).ok()?;
    signed_at.checked_add(EKS_TOKEN_LIFETIME).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_current_users_token_is_read() {
        let contexts = "current-context: b, contexts: [{name: b, context: {user: second}}]";
        for (kubeconfig, expected) in [
            (
                format!(
                    "{{{contexts}, users: [{{name: first, user: {{token: one}}}}, {{name: second, user: {{token: two}}}}]}}"
                ),
                Some("two"),
            ),
            ("users: [{name: first, user: {token: one}}]".into(), Some("one")),
            ("users: [{name: first, user: {tokenFile: token.txt, exec: {command: aws}}}]".into(), None),
            (r#"users: [{name: first, user: {token: "a\nb"}}]"#.into(), None),
            ("users: 1".into(), None),
            ("[".into(), None),
        ] {
            let token = extract_token(kubeconfig.as_bytes());
            assert_eq!(token.as_ref().map(|token| token.value.as_str()), expected, "{kubeconfig}");
        }
    }

    #[test]
    fn an_eks_token_expires_after_its_signing_time() {
        let url = "https://sts.amazonaws.com/?Action=GetCallerIdentity&X-Amz-Date=20270107T100000Z&X-Amz-Expires=60";
        let token = format!("{EKS_TOKEN_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(url));
        assert_eq!(parse_expiry(&token), "2027-01-07T10:14:00Z".parse().ok());
        assert_eq!(parse_expiry("static-token"), None);
    }
}
