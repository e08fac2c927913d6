//! The bootstrap data of an `al2023` EKSConfig. The controller writes it, and `ekspool plan` predicts it.

use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        kind::Kind,
        object::{EksConfig, Pool},
        parents::Secret,
    },
    k8s::client::ObjectReader,
    model::{launch_template::compute_user_data_digest, nodegroup::Taint},
    userdata::{self, ClusterJoin, NodeRegistration, SecretValues, UserData},
    util::{json, text::join_items},
};

pub async fn read_referenced_values(
    config: &EksConfig,
    objects: &impl ObjectReader,
) -> kube::Result<Result<SecretValues, Diagnostic>> {
    let mut values = SecretValues::new();
    for (name, key) in userdata::list_secret_references(&config.spec) {
        let secret = objects.get::<Secret>(&config.key.sibling(Kind::Secret, &name)).await?;
        let Some(value) = secret.and_then(|secret| secret.data.get(&key).cloned()) else {
            return Ok(Err(
                Reason::WaitingForSecret.with_message(format!("Secret {name} is missing, or has no key {key}"))
            ));
        };
        values.insert((name, key), value);
    }
    Ok(Ok(values))
}

pub fn render_bootstrap_data(
    config: &EksConfig,
    values: &SecretValues,
    cluster: &ClusterJoin,
    registration: &NodeRegistration,
) -> Result<UserData, Diagnostic> {
    userdata::render_eksconfig(&config.spec, values, cluster, registration).map_err(|errors| {
        Reason::UserDataInvalid
            .with_message(join_items(errors.into_iter().map(|error| error.with_field_prefix("spec")), "; "))
    })
}

/// A digest of bootstrap data and its inputs. It is stored on the Secret, so its computation must never change. While it
/// matches, only the data's node registration is rewritten, so a release that renders other bytes replaces no node.
pub fn compute_source_digest(
    config: &EksConfig,
    values: &SecretValues,
    cluster: &ClusterJoin,
    data: &UserData,
) -> String {
    // Hashed as text, since an empty value in the spec can be significant.
    let mut spec = json::to_compact_json(&config.spec);
    spec.sort_all_objects();
    let values: Vec<_> = values.values().map(|value| json::compute_sha256(value)).collect();
    let cluster = [&cluster.name, &cluster.endpoint, &cluster.certificate_authority, &cluster.service_cidr.to_string()];
    json::compute_digest(&(spec.to_string(), values, cluster, compute_user_data_digest(data)))
}

/// A looked-up AMI is known only once the node group runs it. The pool's launch template always gets the correct one.
pub fn build_node_registration(pool: &Pool) -> NodeRegistration {
    let pinned = pool.spec.aws_launch_template.as_ref().and_then(|template| template.ami_id());
    let running = pool
        .status
        .nodegroup
        .as_ref()
        .and_then(|nodegroup| nodegroup.release_version.as_deref())
        .filter(|release| release.starts_with("ami-"));
    let taints: std::collections::BTreeSet<_> = pool.spec.taints.iter().map(Taint::from).collect();
    NodeRegistration {
        image: pinned.or(running).map(str::to_owned),
        capacity_type: Some(pool.spec.effective_capacity_type().to_string()),
        nodegroup: Some(pool.nodegroup_name()),
        taints: taints.iter().map(ToString::to_string).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_source_digest_is_pinned_and_covers_the_spec_and_the_data() {
        let cluster = ClusterJoin {
            name: "demo".into(),
            endpoint: "https://example.com".into(),
            certificate_authority: "Y2E=".into(),
            service_cidr: "172.20.0.0/16".parse().unwrap(),
        };
        let compute_digest = |commands: &[&str], data: &str| {
            let spec = serde_json::json!({"spec": {"nodeType": "al2023", "preBootstrapCommands": commands}});
            compute_source_digest(
                &EksConfig::from_json(Kind::EksConfig, &spec),
                &SecretValues::new(),
                &cluster,
                &UserData::new(data.into()),
            )
        };
        assert_eq!(compute_digest(&["true"], "data"), "96075dc06109");
        assert_ne!(compute_digest(&["true"], "data"), compute_digest(&["false"], "data"));
        assert_ne!(compute_digest(&["true"], "data"), compute_digest(&["true"], "manually edited"));
    }
}
