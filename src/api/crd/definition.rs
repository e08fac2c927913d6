//! This release's complete CRDs: schema, CEL rules, printer columns and subresources.

use super::{EXTENDED_KINDS, SERVED_VERSION, element::RULES_KEYWORD, get_spec_field, schema::get_schema};
use crate::api::kind::Kind;
use serde_json::{Value, json};
use std::sync::LazyLock;

pub(super) const CURRENT_RELEASE: &str = env!("CARGO_PKG_VERSION");
/// On a CRD: the ekspool version that last replaced the schema or the extension.
pub(super) const RELEASE_ANNOTATION: &str = "ekspool.dev/schema-release";

struct CelRule {
    /// Dotted path of the object in the pool's schema.
    path: &'static str,
    /// The extension fields, one of which an object must use to fail the rule.
    extension_paths: &'static [&'static str],
    expression: &'static str,
    message: &'static str,
}

/// Rules that only an object with an extension field can fail, so they are safe in CAPA's CRD.
const EXTENSION_RULES: &[CelRule] = &[
    CelRule {
        path: "spec",
        extension_paths: &["scaling.desiredSize"],
        expression: "!has(self.scaling) || !has(self.scaling.desiredSize) || has(self.eksClusterName)",
        message: "scaling.desiredSize is only valid on a standalone pool: set spec.replicas of the MachinePool instead",
    },
    CelRule {
        path: "spec",
        extension_paths: &["region", "version"],
        expression: "has(self.eksClusterName) || (!has(self.region) && !has(self.version))",
        message: "region and version are only valid on a standalone pool: set eksClusterName, or remove them",
    },
    CelRule {
        path: "spec.scaling",
        extension_paths: &["scaling.desiredSize"],
        expression: "!has(self.desiredSize) || (self.desiredSize >= (has(self.minSize) ? self.minSize : 0) && (!has(self.maxSize) || self.desiredSize <= self.maxSize))",
        message: "desiredSize must be between minSize and maxSize",
    },
    CelRule {
        path: "spec.awsLaunchTemplate",
        extension_paths: &["awsLaunchTemplate.follow"],
        expression: "!has(self.follow) || (has(self.id) && !has(self.versionNumber))",
        message: "follow requires id and cannot be set together with versionNumber",
    },
    CelRule {
        path: "spec.awsLaunchTemplate",
        extension_paths: &["awsLaunchTemplate.id"],
        expression: "!has(self.id) || self.id == '' || !(has(self.rootVolume) || (has(self.instanceType) && self.instanceType != '') || (has(self.ami) && has(self.ami.id) && self.ami.id != ''))",
        message: "ami.id, instanceType and rootVolume cannot be set together with id: ekspool does not modify a user-provided launch template",
    },
];

/// Rules on CAPA's own fields. In CAPA's CRD they would also apply to pools that CAPA manages.
const OWN_DEFINITION_RULES: &[CelRule] = &[
    CelRule {
        path: "spec.scaling",
        extension_paths: &[],
        expression: "!has(self.minSize) || !has(self.maxSize) || self.minSize <= self.maxSize",
        message: "minSize must not be greater than maxSize",
    },
    CelRule {
        path: "spec.updateConfig",
        extension_paths: &[],
        expression: "!has(self.maxUnavailable) || !has(self.maxUnavailablePercentage)",
        message: "maxUnavailable cannot be set together with maxUnavailablePercentage",
    },
    CelRule {
        path: "spec",
        extension_paths: &[],
        expression: "!has(self.awsLaunchTemplate) || !has(self.diskSize)",
        message: "diskSize cannot be set together with awsLaunchTemplate: set the volume size in the launch template",
    },
];

/// The CRD for a cluster without CAPA.
pub fn build_own_crd(kind: Kind) -> Value {
    let short_name = match kind {
        Kind::Pool => "awsmmp",
        Kind::EksConfig => "eksc",
        _ => "eksct",
    };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": kind.crd_name(),
            // Cluster API finds the version by the first label, and `clusterctl move` the kind by the second.
            "labels": {"cluster.x-k8s.io/v1beta1": SERVED_VERSION, "clusterctl.cluster.x-k8s.io": ""},
            "annotations": {RELEASE_ANNOTATION: CURRENT_RELEASE},
        },
        "spec": {
            "group": kind.group(),
            "scope": "Namespaced",
            "names": {
                "kind": kind.to_string(),
                "listKind": format!("{kind}List"),
                "plural": kind.resource().plural,
                "singular": kind.to_string().to_lowercase(),
                "shortNames": [short_name],
                "categories": ["cluster-api"],
            },
            "versions": [build_own_version(kind)],
        },
    })
}

/// The entry of `spec.versions` in [`build_own_crd`].
pub(super) fn build_own_version(kind: Kind) -> Value {
    build_version(kind, EXTENSION_RULES.iter().chain(OWN_DEFINITION_RULES))
}

/// The version entry whose elements are added to CAPA's CRD where it lacks them.
pub(super) fn get_extension_version(kind: Kind) -> &'static Value {
    static VERSIONS: LazyLock<[Value; EXTENDED_KINDS.len()]> =
        LazyLock::new(|| EXTENDED_KINDS.map(|kind| build_version(kind, EXTENSION_RULES)));
    &VERSIONS[EXTENDED_KINDS.iter().position(|candidate| *candidate == kind).unwrap_or_default()]
}

/// Whether `capa_version`, from [`super::build_capa_version`], declares the extension field at `path`.
pub fn has_native_field(kind: Kind, capa_version: &Value, path: &str) -> bool {
    let installed = get_spec_field(capa_version, path);
    // The description identifies ekspool's field in a copy of the CRD that was stripped of its annotations.
    let own = get_spec_field(get_extension_version(kind), path);
    installed.is_object() && installed["description"] != own["description"]
}

/// The expressions of the rules that one of CAPA's own pools could fail, because CAPA declares their field.
pub(super) fn list_rules_on_native_fields(kind: Kind, capa_version: &Value) -> Vec<&'static str> {
    let has_native_path =
        |rule: &&CelRule| rule.extension_paths.iter().any(|path| has_native_field(kind, capa_version, path));
    EXTENSION_RULES.iter().filter(has_native_path).map(|rule| rule.expression).collect()
}

fn build_version(kind: Kind, pool_rules: impl IntoIterator<Item = &'static CelRule>) -> Value {
    let mut schema = get_schema(kind).clone();
    let mut version = json!({"name": SERVED_VERSION, "served": true, "storage": true});
    let age_column = build_column("Age", "date", ".metadata.creationTimestamp");
    if kind == Kind::Pool {
        pool_rules.into_iter().for_each(|rule| add_rule(&mut schema, rule));
        version["additionalPrinterColumns"] = json!([
            build_condition_column("Ready", "Ready"),
            build_condition_column("Up-to-date", "UpToDate"),
            build_column("Replicas", "integer", ".status.replicas"),
            build_column("Version", "string", ".status.nodegroup.version"),
            build_column("Template", "string", ".status.launchTemplateID"),
            build_column("Template-version", "string", ".status.launchTemplateVersion"),
            age_column,
        ]);
        let scale = json!({"specReplicasPath": ".spec.scaling.desiredSize", "statusReplicasPath": ".status.replicas"});
        version["subresources"] = json!({"status": {}, "scale": scale});
    } else if kind == Kind::EksConfig {
        version["additionalPrinterColumns"] = json!([
            build_column("Ready", "string", ".status.ready"),
            build_column("DataSecretName", "string", ".status.dataSecretName"),
            age_column,
        ]);
        version["subresources"] = json!({"status": {}});
    }
    version["schema"] = json!({"openAPIV3Schema": schema});
    version
}

pub(super) fn build_column(name: &str, column_type: &str, json_path: &str) -> Value {
    json!({"name": name, "type": column_type, "jsonPath": json_path})
}

pub(super) fn build_condition_column(name: &str, condition_type: &str) -> Value {
    build_column(name, "string", &format!(r#".status.conditions[?(@.type=="{condition_type}")].status"#))
}

fn add_rule(schema: &mut Value, rule: &CelRule) {
    let node = rule.path.split('.').fold(schema, |node, field_name| &mut node["properties"][field_name]);
    let entry = json!({"rule": rule.expression, "message": rule.message});
    match &mut node[RULES_KEYWORD] {
        Value::Array(rules) => rules.push(entry),
        unset => *unset = json!([entry]),
    }
}
