//! The `objectSelector` term that exempts managed pools from CAPA's pool webhooks.
//!
//! Each installation that requests the term records that in an annotation of the webhook configuration. The term is
//! removed with the last annotation, so that shards with different settings do not revert each other's writes.

use super::{kind::Kind, names};
use serde_json::{Value, json};

/// The API server calls a webhook if the old or the new object matches, so CAPA still validates a claim and a hand-back.
fn build_term() -> Value {
    json!({"key": names::MANAGED_LABEL, "operator": "NotIn", "values": ["true"]})
}

/// Whether the webhook receives pools, and no other kind whose objects the term could exempt.
fn is_pool_webhook(webhook: &Value) -> bool {
    let plural = Kind::Pool.resource().plural;
    let mut resources = list_items(&webhook["rules"]).flat_map(|rule| list_items(&rule["resources"])).peekable();
    resources.peek().is_some() && resources.all(|resource| *resource == plural)
}

fn list_items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn has_term(webhook: &Value) -> bool {
    list_items(&webhook["objectSelector"]["matchExpressions"]).any(|term| *term == build_term())
}

/// Whether no webhook of `configuration` receives the writes of managed pools.
pub fn is_exempting(configuration: &Value) -> bool {
    list_items(&configuration["webhooks"]).filter(|webhook| is_pool_webhook(webhook)).all(has_term)
}

/// The names of the installations that have requested the exemption in `configuration`.
pub fn list_requesters(configuration: &Value) -> Vec<&str> {
    let keys = configuration["metadata"]["annotations"].as_object().into_iter().flatten().map(|(key, _)| key);
    keys.filter_map(|key| key.strip_prefix(names::EXEMPTION_PREFIX)).collect()
}

/// `configuration` with the term on each pool webhook, as requested by `installation`.
pub fn add_exemption(configuration: &Value, installation: &str) -> Value {
    let mut desired = configuration.clone();
    desired["metadata"]["annotations"][format!("{}{installation}", names::EXEMPTION_PREFIX)] = json!("true");
    for webhook in list_pool_webhooks_mut(&mut desired).filter(|webhook| !has_term(webhook)) {
        let terms = &mut webhook["objectSelector"]["matchExpressions"];
        *terms = list_items(terms).cloned().chain([build_term()]).collect();
    }
    desired
}

/// `configuration` without the request of `installation`. A term that no installation has requested is kept.
pub fn remove_exemption(configuration: &Value, installation: &str) -> Value {
    let mut desired = configuration.clone();
    if let Some(Value::Object(annotations)) = desired.pointer_mut("/metadata/annotations") {
        annotations.remove(&format!("{}{installation}", names::EXEMPTION_PREFIX));
    }
    if list_requesters(configuration) == [installation] {
        for webhook in list_pool_webhooks_mut(&mut desired) {
            if let Some(Value::Array(terms)) = webhook.pointer_mut("/objectSelector/matchExpressions") {
                terms.retain(|term| *term != build_term());
            }
        }
    }
    desired
}

fn list_pool_webhooks_mut(configuration: &mut Value) -> impl Iterator<Item = &mut Value> {
    let webhooks = configuration.get_mut("webhooks").and_then(Value::as_array_mut);
    webhooks.into_iter().flatten().filter(|webhook| is_pool_webhook(webhook))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_configuration() -> Value {
        let selector = json!({"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "c", "operator": "Exists"}]});
        let build_webhook =
            |resources: &[&str]| json!({"rules": [{"resources": resources}], "objectSelector": selector});
        let webhooks = [
            build_webhook(&["awsmanagedmachinepools"]),
            build_webhook(&["awsmachinepools"]),
            build_webhook(&["awsmanagedmachinepools", "eksconfigs"]),
        ];
        json!({"metadata": {"annotations": {"example.com/a": "b"}}, "webhooks": webhooks})
    }

    #[test]
    fn exemption_changes_only_the_pool_webhook_and_is_reversible() {
        let original = build_configuration();
        let exempted = add_exemption(&original, "ekspool");
        assert!(is_exempting(&exempted) && !is_exempting(&original));
        assert_eq!(list_items(&exempted["webhooks"]).map(has_term).collect::<Vec<_>>(), [true, false, false]);
        assert_eq!(add_exemption(&exempted, "ekspool"), exempted);
        assert_eq!(remove_exemption(&exempted, "ekspool"), original);
    }

    #[test]
    fn term_is_removed_with_the_last_request() {
        let exempted = add_exemption(&add_exemption(&build_configuration(), "shard-a"), "shard-b");
        assert_eq!(remove_exemption(&exempted, "shard-c"), exempted);
        let remaining = remove_exemption(&exempted, "shard-a");
        assert!(is_exempting(&remaining));
        assert_eq!(list_requesters(&remaining), ["shard-b"]);
        assert_eq!(remove_exemption(&remaining, "shard-b"), build_configuration());
    }

    #[test]
    fn term_of_an_administrator_is_kept() {
        let mut configuration = add_exemption(&build_configuration(), "ekspool");
        configuration["metadata"] = json!({});
        assert_eq!(remove_exemption(&configuration, "ekspool"), configuration);
    }
}
