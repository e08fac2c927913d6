//! The extension fields that the installed CAPA release declares itself. They do not require ekspool.

use super::{
    crd,
    extension_fields::{self, ExtensionField},
    kind::Kind,
};
use serde_json::Value;
use std::collections::BTreeSet;

/// The one field that claims a new pool even if CAPA has it.
pub const TEMPLATE_ID: ExtensionField = ExtensionField::Field("awsLaunchTemplate.id");

/// Each item is a field, or a single enum value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NativeFields(BTreeSet<ExtensionField>);

impl NativeFields {
    /// Empty for ekspool's own CRD, and for the CRD of a kind without extension fields.
    pub fn from_crd(installed: &Value) -> Self {
        let kind = installed["spec"]["names"]["kind"].as_str().and_then(|name| name.parse::<Kind>().ok());
        let Some(kind) = kind.filter(|kind| !extension_fields::list_for_kind(*kind).is_empty()) else {
            return Self::default();
        };
        let capa_version = crd::build_capa_version(kind, installed);
        let is_native = |field: &ExtensionField| match *field {
            ExtensionField::Field(path) => crd::has_native_field(kind, &capa_version, path),
            ExtensionField::Values(path, values) => declares_all(crd::get_spec_field(&capa_version, path), values),
            ExtensionField::ItemValues(path, name, values) => {
                declares_all(&crd::get_spec_field(&capa_version, path)["items"]["properties"][name], values)
            }
        };
        Self(extension_fields::list_individually(kind).filter(is_native).collect())
    }

    pub fn contains(&self, field: &ExtensionField) -> bool {
        self.0.contains(field)
    }

    pub fn list_paths(&self) -> BTreeSet<&'static str> {
        self.0.iter().map(ExtensionField::path).collect()
    }

    /// The paths of those of `used_fields` that CAPA lacks.
    pub fn find_extension_paths(&self, used_fields: &[ExtensionField]) -> BTreeSet<&'static str> {
        used_fields.iter().filter(|field| !self.contains(field)).map(ExtensionField::path).collect()
    }
}

fn declares_all(schema: &Value, values: &[&str]) -> bool {
    let declared_values = schema["enum"].as_array().map(Vec::as_slice).unwrap_or_default();
    values.iter().all(|value| declared_values.iter().any(|declared| declared == value))
}
