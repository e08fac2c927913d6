//! The CRDs and webhook configurations of a provider's release manifest, pointed at a process on loopback.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sandbox::CRD;
use serde::Deserialize;
use serde_json::{Value, json};

pub struct ProviderComponents {
    pub crds: Vec<Value>,
    pub webhooks: Vec<Value>,
}

impl ProviderComponents {
    pub fn read(manifest: &Path, webhook_url: &str, certificate_pem: &str) -> Result<Self> {
        let text = fs::read_to_string(manifest).with_context(|| format!("reading {}", manifest.display()))?;
        let mut components = Self { crds: Vec::new(), webhooks: Vec::new() };
        for document in serde_yaml::Deserializer::from_str(&text) {
            let mut object = Value::deserialize(document).with_context(|| manifest.display().to_string())?;
            redirect_webhooks(&mut object, webhook_url, &BASE64_STANDARD.encode(certificate_pem));
            match object["kind"].as_str().unwrap_or_default() {
                kind if kind == CRD.name => {
                    object.as_object_mut().map(|fields| fields.remove("status"));
                    components.crds.push(object);
                }
                kind if kind.ends_with("WebhookConfiguration") => components.webhooks.push(object),
                _ => {}
            }
        }
        ensure!(
            !components.crds.is_empty() && !components.webhooks.is_empty(),
            "{} is not a provider's components file: it needs CRDs and webhook configurations",
            manifest.display()
        );
        Ok(components)
    }
}

/// Replaces every Service reference in a `clientConfig` with `url`, trusted through `ca_bundle`.
fn redirect_webhooks(value: &mut Value, url: &str, ca_bundle: &str) {
    if let Some(path) = value["clientConfig"]["service"]["path"].as_str() {
        value["clientConfig"] = json!({"url": format!("{url}{path}"), "caBundle": ca_bundle});
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| redirect_webhooks(field, url, ca_bundle)),
        Value::Array(items) => items.iter_mut().for_each(|item| redirect_webhooks(item, url, ca_bundle)),
        _ => {}
    }
}
