use std::fs;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

/// An API server's URL and certificate, and a bearer token.
#[derive(Clone)]
pub struct Access {
    pub url: String,
    pub certificate_pem: String,
    pub token: String,
}

impl Access {
    pub fn write_kubeconfig(&self, path: &Path) -> Result<()> {
        Ok(fs::write(path, self.render_kubeconfig()?)?)
    }

    pub fn render_kubeconfig(&self) -> Result<String> {
        Ok(serde_yaml::to_string(&self.build_kubeconfig())?)
    }

    pub async fn create_client(&self) -> Result<kube::Client> {
        Ok(self.build_client_config().await?.try_into()?)
    }

    pub async fn build_client_config(&self) -> Result<kube::Config> {
        let kubeconfig: Kubeconfig = serde_json::from_value(self.build_kubeconfig())?;
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        Ok(config)
    }

    /// A plain HTTP client that trusts the server. It sends no token.
    pub fn create_http_client(&self) -> Result<reqwest::Client> {
        let certificate = reqwest::Certificate::from_pem(self.certificate_pem.as_bytes())?;
        Ok(reqwest::Client::builder().no_proxy().tls_certs_only([certificate]).build()?)
    }

    fn build_kubeconfig(&self) -> Value {
        let authority = BASE64_STANDARD.encode(&self.certificate_pem);
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "clusters": [{"name": "sandbox", "cluster": {"server": self.url, "certificate-authority-data": authority}}],
            "users": [{"name": "sandbox", "user": {"token": self.token}}],
        })
    }
}
