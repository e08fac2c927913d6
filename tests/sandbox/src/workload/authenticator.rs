//! The API server's token webhook, which takes the place of aws-iam-authenticator.

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::aws::ClusterAttachment;
use crate::host::BackgroundRuntime;
use crate::kubernetes::access::Access;

/// Serves TokenReviews on `background`, and writes the kubeconfig with which the API server finds the webhook.
pub fn start_webhook(background: &BackgroundRuntime, attachment: ClusterAttachment, kubeconfig: &Path) -> Result<()> {
    let listener = background.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    let url = format!("http://{}", listener.local_addr()?);
    Access { url, certificate_pem: String::new(), token: String::new() }.write_kubeconfig(kubeconfig)?;
    let router = Router::new().route("/", post(review_token)).with_state(attachment);
    background.spawn(async { axum::serve(listener, router).await.expect("axum retries failed accepts") });
    Ok(())
}

async fn review_token(State(attachment): State<ClusterAttachment>, Json(review): Json<Value>) -> Json<Value> {
    let status = match attachment.authenticate(review["spec"]["token"].as_str().unwrap_or_default()) {
        Ok(user) => json!({"authenticated": true, "user": {"username": user.username, "groups": user.groups}}),
        // kube-apiserver logs the error, and responds with 401.
        Err(error) => json!({"authenticated": false, "error": format!("{error:#}")}),
    };
    Json(json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "status": status}))
}
