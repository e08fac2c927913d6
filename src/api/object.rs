//! A parsed pool or EKSConfig. Parsing never fails, so that one invalid object cannot stop a watch.

pub use super::meta::{ClaimState, Meta, OwnerReference};
use super::{
    binding::Binding,
    diagnostic::Diagnostic,
    eksconfig_spec::EksConfigSpec,
    extension_fields::{self, ExtensionField},
    extension_values::RecordState,
    kind::{Kind, ObjectKey},
    names,
    pool::PoolSpec,
    sequence::{SequenceSpec, SequenceStatus},
    status::{EksConfigStatus, PoolStatus},
};
use crate::util::json::{deserialize_lenient, get_non_empty};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::BTreeSet;

pub type Pool = Object<PoolSpec, PoolStatus>;
pub type EksConfig = Object<EksConfigSpec, EksConfigStatus>;
pub type RolloutSequence = Object<SequenceSpec, SequenceStatus>;

#[derive(Clone, Debug, PartialEq)]
pub struct Object<Spec, Status> {
    pub key: ObjectKey,
    pub meta: Meta,
    pub spec: Spec,
    pub status: Status,
    /// Why the spec could not be parsed. If this is set, `spec` contains defaults and must not be acted on.
    pub spec_error: Option<Diagnostic>,
    /// Paths of the fields that this release does not define, such as those of a newer CAPA.
    pub unknown_fields: Vec<String>,
    /// Includes those that the installed CAPA release declares itself.
    pub extension_fields: Vec<ExtensionField>,
    pub record_state: RecordState,
    pub binding: Result<Option<Box<Binding>>, String>,
}

impl<Spec: DeserializeOwned + Default, Status: DeserializeOwned + Default> Object<Spec, Status> {
    pub fn from_json(kind: Kind, object: &Value) -> Self {
        let mut meta = Meta::from_json(object);
        let key = kind.key(&meta.namespace, &meta.name);
        let mut unknown_fields = Vec::new();
        let (spec, spec_error) = match parse_spec(&object["spec"], &mut unknown_fields) {
            Ok(spec) => (spec, None),
            Err(error) => (Spec::default(), Some(error)),
        };
        let binding = meta.annotation(names::BINDING).map(Binding::parse).transpose();
        let binding = binding.map(|binding| binding.filter(|binding| binding.pool == key.to_string()).map(Box::new));
        // The binding is parsed, so only the presence of the annotation is still needed.
        meta.annotations.entry(names::BINDING.into()).and_modify(|text| *text = String::new());
        // Status stores the attempt counts, which one unparsable value must not reset.
        let status = deserialize_lenient(&object["status"]);
        Self {
            key,
            meta,
            spec,
            status,
            spec_error,
            unknown_fields,
            extension_fields: extension_fields::list_used(kind, &object["spec"]),
            record_state: RecordState::from_object(kind, object),
            binding,
        }
    }
}

pub const VERSION_NUMBER: &str = "spec.awsLaunchTemplate.versionNumber";
pub const VERSION_ALIAS_MESSAGE: &str =
    "must be an integer: for $Latest or $Default, set follow to Latest or Default instead";

fn parse_spec<Spec: DeserializeOwned + Default>(
    spec: &Value,
    unknown_fields: &mut Vec<String>,
) -> Result<Spec, Diagnostic> {
    if spec.is_null() {
        return Ok(Spec::default());
    }
    let mut record_unknown = |path: serde_ignored::Path| unknown_fields.push(format_path(&path));
    serde_path_to_error::deserialize(serde_ignored::Deserializer::new(spec, &mut record_unknown)).map_err(|error| {
        let field = format!("spec.{}", error.path());
        // serde quotes the value, which here may be user data.
        let cause = if may_contain_user_data(&field) { "has the wrong type".into() } else { error.inner().to_string() };
        let message = match field.as_str() {
            "spec.version" => "must be a string: quote it, as in \"1.30\"".into(),
            VERSION_NUMBER => VERSION_ALIAS_MESSAGE.into(),
            _ => cause,
        };
        Diagnostic::invalid_spec(field.trim_end_matches('.'), message)
    })
}

/// Whether the field may contain user data or a Secret value, which a message must not quote.
pub fn may_contain_user_data(field: &str) -> bool {
    ["userData", "files", "users", "Command", "nodeConfig", "dockerConfigJson"].iter().any(|name| field.contains(name))
        || ["data[", "stringData["].iter().any(|prefix| field.starts_with(prefix))
}

fn format_path(path: &serde_ignored::Path) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => "spec".into(),
        Path::Seq { parent, index } => format!("{}[{index}]", format_path(parent)),
        Path::Map { parent, key } => format!("{}.{key}", format_path(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => format_path(parent),
    }
}

impl<Spec, Status> Object<Spec, Status> {
    pub fn binding(&self) -> Option<&Binding> {
        self.binding.as_ref().ok()?.as_deref()
    }

    pub fn find_lost_extension_fields(&self) -> Vec<&str> {
        let used_paths: BTreeSet<_> = self.extension_fields.iter().map(ExtensionField::path).collect();
        extension_fields::find_lost(self.meta.annotation(names::EXTENSION_FIELDS), &used_paths)
    }
}

impl Pool {
    /// Whether it has a rollout or a replacement in progress, either of which takes a rollout slot.
    pub fn is_changing_nodes(&self) -> bool {
        self.status.running_rollout().is_some() || self.binding().is_some_and(|binding| binding.replacement.is_some())
    }

    /// Whether the binding belongs to this object and not to one that it is a copy of. A binding without a UID does if
    /// the status has a node group, because a copy is created without status.
    pub fn is_original(&self) -> bool {
        self.binding().is_some_and(|binding| match &binding.uid {
            Some(uid) => *uid == self.meta.uid,
            None => self.status.nodegroup.is_some(),
        })
    }

    pub fn nodegroup_name(&self) -> String {
        get_non_empty(&self.spec.eks_nodegroup_name)
            .map_or_else(|| names::generate_name(&self.key.namespace, &self.key.name), str::to_owned)
    }

    /// Whether CAPA managed this pool and ekspool has not bound it yet. ekspool adds the finalizer only with a binding.
    pub fn is_takeover(&self) -> bool {
        self.meta.has_finalizer() && self.binding().is_none() && !self.spec.is_standalone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn parse_status(status: Value) -> PoolStatus {
        Pool::from_json(Kind::Pool, &json!({"status": status})).status
    }

    #[test]
    fn unparsable_status_value_is_dropped_alone() {
        let condition = json!({"type": "Ready", "status": "True", "lastTransitionTime": "2027-01-01T00:00:00Z"});
        let invalid_condition = json!({"type": "Paused", "status": "True", "lastTransitionTime": "yesterday"});
        let update = json!({"target": "template version 2", "state": "Failed", "attempts": 3});
        let expected = parse_status(json!({"ready": true, "update": update, "conditions": [condition]}));
        assert_eq!(expected.update.as_ref().unwrap().attempts, 3);

        let mut invalid_update = update.clone();
        invalid_update["startedAt"] = json!("yesterday");
        let conditions = json!([invalid_condition, condition, null]);
        let status =
            json!({"ready": true, "replicas": 1_i64 << 40, "update": invalid_update, "conditions": conditions});
        assert_eq!(parse_status(status), expected);
    }

    #[test]
    fn long_list_of_unparsable_values_keeps_the_other_fields() {
        assert!(parse_status(json!({"ready": true, "conditions": vec![0; 100_000]})).ready);
        assert_eq!(parse_status(json!("text")), PoolStatus::default());
    }
}
