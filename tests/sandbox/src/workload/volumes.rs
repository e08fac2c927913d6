//! VolumeAttachments for CSI volumes, in place of the attach/detach controller and a CSI driver.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{VolumeAttachment, VolumeAttachmentSource, VolumeAttachmentSpec};
use kube::api::{Api, DeleteParams, ObjectMeta, Patch, PatchParams};
use kube::runtime::reflector::ObjectRef;
use kube::{Client, ResourceExt, Result};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use super::pod::PodSummary;
use super::simulation::{Simulation, ignore_not_found};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

struct CsiVolume {
    name: String,
    driver: String,
    allows_multiple_nodes: bool,
}

struct Attachment {
    volume_name: String,
    /// The pods that mount the volume on this Node, by UID.
    pods: BTreeMap<Option<String>, ObjectRef<PodSummary>>,
    last_used: Instant,
}

#[derive(Default)]
pub struct VolumeAttacher {
    /// Keyed by the VolumeAttachment's name. The lock is held during requests, which orders attach and detach.
    attachments: Mutex<BTreeMap<String, Attachment>>,
}

impl VolumeAttacher {
    /// Attaches the pod's CSI volumes to its Node. Returns `false` while one of them is attached to another Node.
    pub async fn attach(&self, simulation: &Simulation, pod: &PodSummary) -> Result<bool> {
        for volume in list_csi_volumes(&simulation.client, pod).await? {
            let name =
                format!("csi-{}", hex::encode(Sha256::digest(format!("{}/{}", volume.name, pod.spec.node_name))));
            let mut attachments = self.attachments.lock().await;
            if !attachments.contains_key(&name) {
                let is_attached_elsewhere = attachments.values().any(|other| other.volume_name == volume.name);
                if is_attached_elsewhere && !volume.allows_multiple_nodes {
                    return Ok(false);
                }
                create_attachment(&simulation.client, &name, &volume, &pod.spec.node_name).await?;
            }
            let attachment = attachments.entry(name).or_insert_with(|| Attachment {
                volume_name: volume.name,
                pods: BTreeMap::new(),
                last_used: Instant::now(),
            });
            attachment.pods.insert(pod.uid(), ObjectRef::from_obj(pod));
        }
        Ok(true)
    }

    /// Deletes each VolumeAttachment once no pod has used it for the detach delay.
    pub async fn run(simulation: Arc<Simulation>) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if let Err(error) = simulation.volumes.detach_unused_volumes(&simulation).await {
                simulation.log_error("detaching a volume", error);
            }
        }
    }

    async fn detach_unused_volumes(&self, simulation: &Simulation) -> Result<()> {
        let mut attachments = self.attachments.lock().await;
        let mut unused_names = Vec::new();
        for (name, attachment) in attachments.iter_mut() {
            if !attachment.pods.is_empty() {
                attachment.last_used = Instant::now();
            } else if attachment.last_used.elapsed() >= simulation.options.detach_delay {
                unused_names.push(name.clone());
            }
            attachment.pods.retain(|uid, reference| {
                simulation.pods.get(reference).is_some_and(|pod| pod.metadata.uid == *uid && !pod.is_finished())
            });
        }
        let api = Api::<VolumeAttachment>::all(simulation.client.clone());
        for name in unused_names {
            ignore_not_found(api.delete(&name, &DeleteParams::default()).await)?;
            attachments.remove(&name);
        }
        Ok(())
    }
}

async fn list_csi_volumes(client: &Client, pod: &PodSummary) -> Result<Vec<CsiVolume>> {
    let mut volumes = Vec::new();
    for claim_name in pod.list_claim_names() {
        let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
        let Some(name) = claims.get(claim_name).await?.spec.and_then(|spec| spec.volume_name) else { continue };
        let spec = Api::<PersistentVolume>::all(client.clone()).get(&name).await?.spec.unwrap_or_default();
        if let Some(csi) = spec.csi {
            let allows_multiple_nodes = spec.access_modes.iter().flatten().any(|mode| mode.ends_with("Many"));
            volumes.push(CsiVolume { name, driver: csi.driver, allows_multiple_nodes });
        }
    }
    Ok(volumes)
}

async fn create_attachment(client: &Client, name: &str, volume: &CsiVolume, node_name: &str) -> Result<()> {
    let attachment = VolumeAttachment {
        metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
        spec: VolumeAttachmentSpec {
            attacher: volume.driver.clone(),
            node_name: node_name.into(),
            source: VolumeAttachmentSource { persistent_volume_name: Some(volume.name.clone()), ..Default::default() },
        },
        status: None,
    };
    let api = Api::<VolumeAttachment>::all(client.clone());
    api.patch(name, &PatchParams::apply("sandbox"), &Patch::Apply(attachment)).await?;
    api.patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": {"attached": true}}))).await?;
    Ok(())
}
