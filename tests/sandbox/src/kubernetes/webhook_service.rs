//! The resources that one operator's replicas share: empty webhook configurations, and one webhook address.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::api::{Api, DeleteParams, DynamicObject};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use super::access::Access;
use super::{DEFAULT_NAME, OPERATOR_NAMESPACE, objects};
use crate::host::{BackgroundRuntime, ReservedPort};

const ADMISSION: &str = "admissionregistration.k8s.io";
const CONFIGURATIONS: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];
const RBAC: &str = "rbac.authorization.k8s.io";

pub(super) type Replicas = Arc<Mutex<Vec<Arc<ReservedPort>>>>;

/// Replaces the Service. With one URL each, the replicas would overwrite each other's registration.
pub struct WebhookService {
    name: String,
    address: SocketAddr,
    replicas: Replicas,
    admin: Access,
    background: BackgroundRuntime,
}

impl WebhookService {
    pub async fn start(admin: &Access, name: &str) -> Result<Self> {
        let client = admin.create_client().await?;
        if name != DEFAULT_NAME {
            for object in build_webhook_rbac(name) {
                objects::apply(&client, object).await?;
            }
        }
        for (kind, name) in list_configurations(name) {
            let empty = json!({"apiVersion": format!("{ADMISSION}/v1"), "kind": kind, "metadata": {"name": name}});
            objects::apply(&client, empty).await?;
        }
        let background = BackgroundRuntime::start("webhook-service")?;
        let listener = background.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let (address, replicas) = (listener.local_addr()?, Replicas::default());
        background.spawn(serve(listener, replicas.clone()));
        Ok(Self { name: name.to_owned(), address, replicas, admin: admin.clone(), background })
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// Reserves a port for one more replica. A connection goes to the oldest replica that listens.
    pub fn add_replica(&self) -> Result<SocketAddr> {
        let port = Arc::new(ReservedPort::reserve()?);
        self.replicas.lock().push(port.clone());
        Ok(port.address)
    }

    async fn delete_configurations(&self) -> Result<()> {
        let client = self.admin.create_client().await?;
        for (kind, name) in list_configurations(&self.name) {
            let api =
                Api::<DynamicObject>::all_with(client.clone(), &objects::build_api_resource(ADMISSION, "v1", kind));
            // A test may have deleted one configuration. The others must still be deleted.
            let _ = api.delete(&name, &DeleteParams::default()).await;
        }
        Ok(())
    }
}

impl Drop for WebhookService {
    fn drop(&mut self) {
        // The webhooks fail closed, and would block the other users of a shared control plane.
        let delete = async { tokio::time::timeout(Duration::from_secs(10), self.delete_configurations()).await };
        let _ = self.background.block_on(delete);
    }
}

pub(super) async fn serve(listener: TcpListener, replicas: Replicas) {
    loop {
        if let Ok((caller, _)) = listener.accept().await {
            tokio::spawn(forward_connection(caller, replicas.lock().clone()));
        }
    }
}

async fn forward_connection(mut caller: TcpStream, replicas: Vec<Arc<ReservedPort>>) -> Result<()> {
    for port in replicas {
        if let Ok(mut replica) = TcpStream::connect(port.address).await {
            caller.set_nodelay(true)?;
            replica.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut caller, &mut replica).await?;
            break;
        }
    }
    Ok(())
}

/// The kind and the name of each webhook configuration that the chart creates for the installation `name`.
fn list_configurations(name: &str) -> [(&'static str, String); 3] {
    let [mutating, validating] = CONFIGURATIONS;
    [(mutating, name.to_owned()), (validating, name.to_owned()), (mutating, format!("0-{name}"))]
}

/// The shipped role covers only the configurations that have the shipped name.
fn build_webhook_rbac(name: &str) -> [Value; 2] {
    let (api_version, role) = (format!("{RBAC}/v1"), format!("{name}-webhooks"));
    let names = list_configurations(name).map(|(_, name)| name);
    let resources = CONFIGURATIONS.map(|kind| objects::build_api_resource(ADMISSION, "v1", kind).plural);
    [
        json!({
            "apiVersion": api_version,
            "kind": "ClusterRole",
            "metadata": {"name": role},
            "rules": [
                {"apiGroups": [ADMISSION], "resources": resources, "resourceNames": names, "verbs": ["get", "patch"]},
            ],
        }),
        json!({
            "apiVersion": api_version,
            "kind": "ClusterRoleBinding",
            "metadata": {"name": role},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": DEFAULT_NAME, "namespace": OPERATOR_NAMESPACE}],
        }),
    ]
}
