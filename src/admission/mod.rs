//! Admission logic without I/O. The webhook and `ekspool plan` both call it.
//!
//! `mutate` and `validate` are the entry points and contain what all kinds share. Each kind's rules are in its own
//! file.

pub mod deletion;
pub mod edits;
mod eksconfig;
pub mod mutate;
pub mod policy;
mod pool;
pub mod recovery;
pub mod restore;
pub mod rollout_warning;
#[cfg(test)]
mod tests;
pub mod validate;

use crate::api::{diagnostic::Diagnostic, kind::Kind, meta::Meta};
use serde_json::{Value, json};

/// The admission rules of one kind.
trait KindRules {
    /// Mutates a claimed object that is not being deleted.
    fn mutate(&self, object: &mut Value, old: Option<&Value>);
    /// Checks a claimed object on every request, including one that leaves the spec unchanged.
    fn check_metadata(&self, object: &Value, meta: &Meta) -> Vec<Diagnostic>;
    fn check_spec(&self, object: &Value) -> Vec<Diagnostic>;
    /// Checks the difference between two specs.
    fn check_update(&self, _old: &Value, _new: &Value) -> Vec<Diagnostic> {
        Vec::new()
    }
}

fn find_rules(kind: Kind) -> Option<&'static dyn KindRules> {
    match kind {
        Kind::Pool => Some(&pool::PoolRules),
        Kind::EksConfig => Some(&eksconfig::EksConfigRules),
        Kind::PoolTemplate
        | Kind::EksConfigTemplate
        | Kind::MachinePool
        | Kind::Machine
        | Kind::Cluster
        | Kind::ControlPlane
        | Kind::ControllerIdentity
        | Kind::RoleIdentity
        | Kind::StaticIdentity
        | Kind::Secret
        | Kind::Namespace
        | Kind::RolloutSequence
        | Kind::CustomResourceDefinition => None,
    }
}

/// Sets the annotation `name`, or removes it if `value` is `None`.
fn set_annotation(object: &mut Value, name: &str, value: Option<&str>) {
    if let Some(value) = value {
        object["metadata"]["annotations"][name] = json!(value);
    } else if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations.remove(name);
    }
}
