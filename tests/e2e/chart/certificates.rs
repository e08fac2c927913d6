//! The webhook's certificate and registration, and the authorities that the operator trusts.

use super::environment::ChartEnvironment;
use crate::environment::{POOL, SECRET, assert_contains_all, wait_until, wait_until_equal};
use axum::{Json, Router, routing::post};
use axum_server::{
    accept::Accept,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use sandbox::{Crds, OPERATOR_NAMESPACE};
use serde_json::{Value, json};
use std::{net::Ipv4Addr, time::Duration};
use tokio::net::{TcpListener, TcpStream};

const TLS_SECRET: &str = "secret/ekspool-webhook-tls -n ekspool-system";
const ONE_DAY: SignedDuration = SignedDuration::from_hours(24);

/// A certificate for the loopback address, from a new private authority. All fields are PEM.
struct IssuedCertificate {
    certificate: String,
    key: String,
    authority: String,
}

impl IssuedCertificate {
    fn issue(validity: SignedDuration) -> Self {
        let mut authority_params = CertificateParams::default();
        authority_params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority_params.distinguished_name.push(DnType::CommonName, "private authority");
        let issuer = CertifiedIssuer::self_signed(authority_params, KeyPair::generate().unwrap()).unwrap();
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let expiry_seconds = (Timestamp::now() + validity).as_second().unsigned_abs();
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(expiry_seconds);
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &issuer).unwrap().pem();
        Self { certificate, key: key.serialize_pem(), authority: issuer.pem() }
    }

    /// Writes the Secret as cert-manager does, which keeps its annotations.
    async fn store(&self, env: &ChartEnvironment) {
        let data = json!({"tls.crt": self.certificate, "tls.key": self.key, "ca.crt": self.authority});
        let fields = json!({"type": "kubernetes.io/tls", "stringData": data});
        env.apply(&SECRET.build_namespaced_object(OPERATOR_NAMESPACE, "ekspool-webhook-tls", fields)).await;
    }

    /// Terminates TLS in front of the HTTP server at `upstream_url`, and returns its own URL.
    async fn serve_tls(&self, upstream_url: &str) -> String {
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let config = RustlsConfig::from_pem(self.certificate.clone().into(), self.key.clone().into()).await.unwrap();
        let acceptor = RustlsAcceptor::new(config);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let upstream = upstream_url.trim_start_matches("http://").to_owned();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (handshake, upstream) = (acceptor.accept(stream, ()), upstream.clone());
                tokio::spawn(async move {
                    let (mut client, _) = handshake.await?;
                    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(upstream).await?).await
                });
            }
        });
        url
    }
}

/// Returns the pool that admission produces, once `is_expected` is true for it.
async fn wait_for_dry_run(env: &ChartEnvironment, is_expected: impl Fn(&Value) -> bool) {
    let pool = POOL.build_object("probe", json!({"spec": {"eksClusterName": "demo"}})).to_string();
    wait_until("admission", async || {
        let output = env.try_kubectl("create --dry-run=server --output=json -f -", &pool).await;
        let admitted: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let is_claimed = admitted["metadata"]["labels"]["ekspool.dev/managed"] == "true";
        if is_claimed && is_expected(&admitted) { Ok(()) } else { Err(output) }
    })
    .await;
}

#[tokio::test]
async fn certificate_that_cert_manager_left_is_renewed_before_it_expires() {
    let env = ChartEnvironment::start(Crds::None).await;
    env.install_schemaless_crd("cert-manager.io", "Certificate").await;
    env.deploy_release("ekspool", json!({})).await;

    let from_cert_manager = IssuedCertificate::issue(ONE_DAY * 90);
    from_cert_manager.store(&env).await;
    env.deploy_release("ekspool", json!({"certManager": {"enabled": true, "issuerRef": {"name": "company"}}})).await;
    wait_for_dry_run(&env, |_| true).await;
    assert_eq!(env.get(TLS_SECRET).await["data"]["tls.crt"], BASE64_STANDARD.encode(&from_cert_manager.certificate));

    // The same Secret, 87 days later.
    let expiring = IssuedCertificate::issue(ONE_DAY * 3);
    expiring.store(&env).await;
    env.deploy_release("ekspool", json!({})).await;
    let data = env.get(TLS_SECRET).await["data"].take();
    assert_ne!(data["tls.crt"], BASE64_STANDARD.encode(&expiring.certificate));
    assert_eq!(data["ca.crt"], Value::Null);
    wait_for_dry_run(&env, |_| true).await;

    env.stop_operator("ekspool").await;
    IssuedCertificate::issue(-ONE_DAY).store(&env).await;
    env.run_kubectl(&format!("delete deployment/ekspool -n {OPERATOR_NAMESPACE}")).await;
    env.submit_release("ekspool", json!({"certManager": {"enabled": true, "issuerRef": {"name": "company"}}})).await;
    env.wait_for_startup_failure("ekspool", "tls.crt has expired").await;
}

/// Serves a mutating webhook that sets `spec.deletionProtection`, and that the API server calls after ekspool's.
async fn register_policy_webhook(env: &ChartEnvironment) {
    let review = async |Json(mut review): Json<Value>| {
        let patch = json!([{"op": "add", "path": "/spec/deletionProtection", "value": true}]);
        review["response"] = json!({
            "uid": review["request"]["uid"],
            "allowed": true,
            "patchType": "JSONPatch",
            "patch": BASE64_STANDARD.encode(patch.to_string()),
        });
        Json(review)
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let issued = IssuedCertificate::issue(ONE_DAY);
    let url = issued.serve_tls(&format!("http://{}", listener.local_addr().unwrap())).await;
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(review))).into_future());
    let resources = ["awsmanagedmachinepools"];
    env.apply(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "policy"},
        "webhooks": [{
            "name": "policy.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(&issued.authority)},
            "rules": [{"apiGroups": [POOL.group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": resources}],
        }],
    }))
    .await;
}

#[tokio::test]
async fn webhooks_are_refilled_without_polling_and_see_later_mutations() {
    let env = ChartEnvironment::start(Crds::None).await;
    env.deploy_release("ekspool", json!({"extraArgs": ["--webhook-refresh-interval=24h"]})).await;
    let shipped = sandbox::get_repository_root().join("config/base/webhooks.yaml");
    let shipped = std::fs::read_to_string(shipped).unwrap();
    for arguments in ["replace -f -", "replace --force -f -"] {
        env.try_kubectl(arguments, &shipped).await.into_stdout().unwrap();
        for kind in ["mutatingwebhookconfiguration", "validatingwebhookconfiguration"] {
            let has_entries = async || env.get(&format!("{kind}/ekspool")).await["webhooks"].is_array();
            wait_until_equal(&format!("entries in the {kind}"), true, has_entries).await;
        }
    }

    register_policy_webhook(&env).await;
    wait_for_dry_run(&env, |pool| pool["metadata"]["annotations"].to_string().contains("deletionProtection")).await;
}

#[tokio::test]
async fn operator_trusts_the_ca_bundle_and_rejects_an_invalid_one() {
    let env = ChartEnvironment::start(Crds::None).await;
    let issued = IssuedCertificate::issue(ONE_DAY);
    let endpoint = issued.serve_tls(&env.aws.endpoint()).await;
    env.run_kubectl(&format!("create namespace {OPERATOR_NAMESPACE}")).await;
    env.apply(&json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": OPERATOR_NAMESPACE, "name": "authorities"},
        "data": {"proxy.pem": issued.authority, "readme": "not a certificate"},
    }))
    .await;
    let build_values = |key: &str| {
        let variables = json!([{"name": "AWS_ENDPOINT_URL", "value": endpoint}]);
        json!({"caBundle": {"configMap": "authorities", "key": key}, "extraEnv": variables})
    };
    env.submit_release("ekspool", build_values("readme")).await;
    env.wait_for_startup_failure("ekspool", "contains no PEM certificate").await;
    assert_contains_all(&env.deployments.read_log(), &["caBundle"]);

    env.deploy_release("ekspool", build_values("proxy.pem")).await;
    env.create_pool("default", "web").await;
}
