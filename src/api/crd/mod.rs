//! The CRDs: generated from the types, and merged into CAPA's where those are installed.

mod catalog;
mod definition;
mod element;
mod extension;
mod schema;
mod sequence;
#[cfg(test)]
mod tests;

pub use catalog::build_crd;
pub use definition::{build_own_crd, has_native_field};
pub use extension::{build_capa_version, build_upgraded_crd, extend_on_admission, has_retired_rule, is_outdated};
pub use schema::get_schema;
pub use sequence::build_upgraded_sequence_crd;

use super::kind::Kind;
use serde_json::Value;

/// The kinds that ekspool installs.
pub const ALL_KINDS: [Kind; 4] = [Kind::Pool, Kind::EksConfig, Kind::EksConfigTemplate, Kind::RolloutSequence];
/// The kinds that CAPA also defines.
pub const KINDS: [Kind; 3] = [Kind::Pool, Kind::EksConfig, Kind::EksConfigTemplate];
/// [`KINDS`], and a kind that ekspool extends where CAPA has installed it, but never creates.
pub const EXTENDED_KINDS: [Kind; 4] = [Kind::Pool, Kind::EksConfig, Kind::EksConfigTemplate, Kind::PoolTemplate];
pub const SERVED_VERSION: &str = "v1beta2";
/// Suffix of the root description of a CRD that ekspool created. Applying CAPA's CRD replaces the description, whereas
/// a label or annotation would survive. Every release reads this text, so it must not change.
const OWN_DEFINITION_MARKER: &str = "This definition is ekspool's.";

/// Whether ekspool created `crd`, as opposed to extending CAPA's.
pub fn is_own(crd: &Value) -> bool {
    let description =
        find_served_version(crd).and_then(|version| version["schema"]["openAPIV3Schema"]["description"].as_str());
    description.is_some_and(|text| text.ends_with(OWN_DEFINITION_MARKER))
}

/// Whether `crd` declares every field of this release, so that the API server prunes none of them.
pub fn is_intact(kind: Kind, crd: &Value) -> bool {
    fn covers(installed: &Value, required: &Value) -> bool {
        let mut fields = required["properties"].as_object().into_iter().flatten();
        !installed.is_null()
            && fields.all(|(name, field)| covers(&installed["properties"][name], field))
            && required.get("items").is_none_or(|items| covers(&installed["items"], items))
    }
    find_served_version(crd).is_some_and(|version| covers(&version["schema"]["openAPIV3Schema"], get_schema(kind)))
}

/// The API versions besides ekspool's that `crd` serves. A conversion through one drops the extension fields.
pub fn list_other_served_versions(crd: &Value) -> Vec<&str> {
    list_version_names(crd, "served").filter(|name| *name != SERVED_VERSION).collect()
}

pub fn find_storage_version(crd: &Value) -> Option<&str> {
    list_version_names(crd, "storage").next()
}

/// The names of the versions in which the boolean `flag` is true.
fn list_version_names<'a>(crd: &'a Value, flag: &'static str) -> impl Iterator<Item = &'a str> {
    let versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    versions.filter(move |version| version[flag] == true).filter_map(|version| version["name"].as_str())
}

/// The schema of the field at the dotted `path` under `spec`, in an entry of `spec.versions`. Null if there is none.
pub fn get_spec_field<'a>(version: &'a Value, path: &str) -> &'a Value {
    let spec = &version["schema"]["openAPIV3Schema"]["properties"]["spec"];
    path.split('.').fold(spec, |node, name| &node["properties"][name])
}

fn find_served_version(crd: &Value) -> Option<&Value> {
    crd["spec"]["versions"].as_array()?.iter().find(|version| version["name"] == SERVED_VERSION)
}
