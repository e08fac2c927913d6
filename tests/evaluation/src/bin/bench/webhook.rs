//! Measures the latency of the operator's admission webhooks.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sandbox::{Kind, Operator, POOL, merge_json};
use serde_json::{Value, json};

use crate::environment::{BenchmarkEnvironment, NAMESPACE, format_pool_name};
use crate::latency::Latencies;

const CONFIGURATION: Kind =
    Kind { group: "admissionregistration.k8s.io", version: "v1", name: "ValidatingWebhookConfiguration" };
const POOL_COUNT: usize = 10;
const ROUND_COUNT: usize = 50;

/// Sends both webhooks an update of a live pool, over one TLS connection as the API server does.
pub async fn measure(environment: &BenchmarkEnvironment, operator: &Operator) -> Result<Latencies> {
    let configuration = environment.objects.get(CONFIGURATION, "", "ekspool").await?;
    let bundle = configuration["webhooks"][0]["clientConfig"]["caBundle"]
        .as_str()
        .context("ValidatingWebhookConfiguration ekspool has no caBundle")?;
    let authorities = reqwest::Certificate::from_pem_bundle(&BASE64_STANDARD.decode(bundle)?)?;
    let http = reqwest::Client::builder().no_proxy().tls_certs_only(authorities).build()?;

    let mut latencies = Latencies::default();
    for name in (0..POOL_COUNT).map(format_pool_name) {
        let old = environment.objects.get(POOL, NAMESPACE, &name).await?;
        let new = merge_json(old.clone(), json!({"spec": {"labels": {"team": "payments"}}}));
        let review = json!({
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "request": {
                "uid": name,
                "kind": {"group": POOL.group, "version": POOL.version, "kind": POOL.name},
                "resource": {"group": POOL.group, "version": POOL.version, "resource": "awsmanagedmachinepools"},
                "namespace": NAMESPACE,
                "name": name,
                "operation": "UPDATE",
                "userInfo": {},
                "object": new,
                "oldObject": old,
            },
        });
        for path in ["mutate", "validate"].repeat(ROUND_COUNT) {
            let request = http.post(format!("{}/{path}", operator.webhook_url())).json(&review);
            let sent = Instant::now();
            let response: Value = request.send().await?.error_for_status()?.json().await?;
            latencies.samples.push(sent.elapsed());
            ensure!(response["response"]["allowed"] == true, "the update of pool {name} was rejected: {response}");
        }
    }
    Ok(latencies)
}
