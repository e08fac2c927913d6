//! Upgrades an installed CRD while replicas of other releases are running.
//!
//! Two annotations on the CRD record which release wrote the schema and, on CAPA's CRD, which elements ekspool added.
//! A release replaces what an earlier release added. To the schema of a later release it only adds fields that it needs.

use super::{
    SERVED_VERSION,
    definition::{
        CURRENT_RELEASE, RELEASE_ANNOTATION, build_own_version, get_extension_version, list_rules_on_native_fields,
    },
    element::{Element, ElementKind, list_elements},
    find_served_version, is_intact, is_own,
};
use crate::api::kind::Kind;
use semver::Version;
use serde_json::{Value, json};
use std::{cmp::Ordering, collections::HashSet};

/// On CAPA's CRD: the elements that ekspool added, one [`Element::to_record`] per line.
const EXTENSION_ANNOTATION: &str = "ekspool.dev/schema-extension";

/// What happens to the elements that ekspool installed before.
#[derive(Clone, Copy, PartialEq)]
enum MergeStrategy {
    /// They are replaced by this release's.
    Replace,
    /// They are replaced, but unknown fields and enum values stay: two builds can have the same version.
    ReplaceKeepingData,
    /// They stay, and only missing fields and enum values are added.
    Keep,
}

/// The CRD that `ekspool crds install` writes over `installed`.
pub fn build_upgraded_crd(kind: Kind, installed: &Value) -> Value {
    merge_definition(kind, installed, installed, choose_strategy(kind, installed))
}

/// The CRD to store when a client writes `requested` over `stored`. It removes nothing from the request, so that it
/// never blocks another release's `crds install`.
pub fn extend_on_admission(kind: Kind, requested: &Value, stored: Option<&Value>) -> Value {
    if is_legacy_definition(kind, requested) {
        // The installer of that release fails unless it reads back exactly what it wrote.
        requested.clone()
    } else if is_installed_by_ekspool(kind, requested) {
        merge_definition(kind, requested, requested, MergeStrategy::Keep)
    } else {
        // CAPA's upgrade. The stored extension may be that of a later release.
        let previous = stored.filter(|stored| !is_own(stored)).unwrap_or(requested);
        merge_definition(kind, requested, previous, choose_strategy(kind, previous))
    }
}

/// The served version of `crd` without what ekspool added. Null if the whole CRD is ekspool's.
pub fn build_capa_version(kind: Kind, crd: &Value) -> Value {
    if is_own(crd) {
        return Value::Null;
    }
    let mut version = find_served_version(crd).cloned().unwrap_or_default();
    find_extension(kind, crd).iter().for_each(|element| element.remove_from(&mut version));
    version
}

/// Whether an earlier release wrote ekspool's part of `crd`, or has modified it since this release did.
pub fn is_outdated(kind: Kind, crd: &Value) -> bool {
    is_installed_by_ekspool(kind, crd)
        && (compare_release(crd).is_lt() || !is_intact(kind, crd) || has_retired_rule(kind, crd))
}

/// Whether `crd` has a rule of the legacy release that this release removes. The legacy CRD webhook adds its rules to
/// every write, so they can be removed only after its last replica has stopped.
pub fn has_retired_rule(kind: Kind, crd: &Value) -> bool {
    let list_rules = |version: &Value| -> HashSet<String> {
        let rules = list_elements(version).into_iter().filter(|element| element.kind == ElementKind::Rule);
        rules.map(|rule| rule.to_record()).collect()
    };
    let Some(version) = find_served_version(crd) else { return false };
    let (installed, current) = (list_rules(version), list_rules(get_extension_version(kind)));
    compare_release(crd).is_le()
        && get_legacy_records(kind).lines().any(|record| installed.contains(record) && !current.contains(record))
}

/// Everything that the legacy release (commit 2253b88) can add to CAPA's CRD. It wrote no annotations.
fn get_legacy_records(kind: Kind) -> &'static str {
    match kind {
        Kind::Pool => include_str!("legacy/awsmanagedmachinepools.txt"),
        Kind::EksConfig => include_str!("legacy/eksconfigs.txt"),
        Kind::EksConfigTemplate => include_str!("legacy/eksconfigtemplates.txt"),
        _ => "",
    }
}

/// Whether `crd` is the legacy release's own definition.
fn is_legacy_definition(kind: Kind, crd: &Value) -> bool {
    let legacy_records: HashSet<_> = get_legacy_records(kind).lines().collect();
    let elements = find_served_version(crd).map(list_elements).unwrap_or_default();
    let mut fields = elements.iter().filter(|element| element.is_described_field());
    is_own(crd) && fields.all(|field| legacy_records.contains(field.to_record().as_str()))
}

fn is_installed_by_ekspool(kind: Kind, crd: &Value) -> bool {
    is_own(crd) || !find_extension(kind, crd).is_empty()
}

fn get_annotation<'a>(crd: &'a Value, name: &str) -> Option<&'a str> {
    crd["metadata"]["annotations"][name].as_str()
}

/// How the recorded release compares to this one. A missing or invalid version counts as earlier.
fn compare_release(crd: &Value) -> Ordering {
    let recorded = get_annotation(crd, RELEASE_ANNOTATION).and_then(|text| Version::parse(text).ok());
    recorded.cmp(&Version::parse(CURRENT_RELEASE).ok())
}

fn choose_strategy(kind: Kind, previous: &Value) -> MergeStrategy {
    match compare_release(previous) {
        Ordering::Equal => MergeStrategy::ReplaceKeepingData,
        Ordering::Greater if is_installed_by_ekspool(kind, previous) => MergeStrategy::Keep,
        Ordering::Greater | Ordering::Less => MergeStrategy::Replace,
    }
}

/// The elements of CAPA's CRD that some release of ekspool added, nested elements included.
fn find_extension(kind: Kind, crd: &Value) -> Vec<Element<'_>> {
    let recorded = get_annotation(crd, EXTENSION_ANNOTATION).unwrap_or_default();
    let records: HashSet<_> = recorded.lines().chain(get_legacy_records(kind).lines()).collect();
    let mut extension: Vec<Element> = Vec::new();
    let mut enclosing_field: Option<Element> = None;
    for element in find_served_version(crd).map(list_elements).unwrap_or_default() {
        if enclosing_field.as_ref().is_some_and(|field| element.is_inside(field)) {
            extension.push(element);
        } else if records.contains(element.to_record().as_str()) {
            enclosing_field = Some(element.clone());
            extension.push(element);
        }
    }
    // Applying CAPA's CRD replaces the whole schema and keeps the annotation. What still matches then is CAPA's.
    if extension.iter().any(Element::is_field) { extension } else { Vec::new() }
}

/// `target` with this release's elements, and with those of `previous` that `strategy` keeps.
fn merge_definition(kind: Kind, target: &Value, previous: &Value, strategy: MergeStrategy) -> Value {
    let mut merged = target.clone();
    let Some(target_version) = find_served_version(target) else { return merged };
    if is_own(target) {
        let version = merge_own_version(kind, target_version, strategy);
        if strategy == MergeStrategy::Keep {
            replace_served_version(&mut merged, target_version, &version);
        } else {
            merged["spec"]["versions"] = json!([version]);
        }
    } else {
        let mut version = build_capa_version(kind, target);
        let records = insert_extension(kind, &mut version, find_extension(kind, previous), strategy);
        replace_served_version(&mut merged, target_version, &version);
        merged["metadata"]["annotations"][EXTENSION_ANNOTATION] = json!(records.join("\n"));
    }
    let release = match strategy {
        MergeStrategy::Keep => get_annotation(previous, RELEASE_ANNOTATION),
        MergeStrategy::Replace | MergeStrategy::ReplaceKeepingData => Some(CURRENT_RELEASE),
    };
    if let Some(release) = release {
        merged["metadata"]["annotations"][RELEASE_ANNOTATION] = json!(release);
    }
    merged
}

fn merge_own_version(kind: Kind, installed: &Value, strategy: MergeStrategy) -> Value {
    let (mut version, data_source) = match strategy {
        MergeStrategy::Replace => return build_own_version(kind),
        MergeStrategy::ReplaceKeepingData => (build_own_version(kind), installed),
        MergeStrategy::Keep => (installed.clone(), get_extension_version(kind)),
    };
    for element in list_elements(data_source).iter().filter(|element| element.declares_data()) {
        element.insert_into(&mut version);
    }
    version
}

/// Extends CAPA's `version`, and returns the records of the outermost elements that it added.
fn insert_extension(kind: Kind, version: &mut Value, previous: Vec<Element>, strategy: MergeStrategy) -> Vec<String> {
    let current = list_elements(get_extension_version(kind));
    let (mut preferred, data_source) = match strategy {
        MergeStrategy::Replace => (current, Vec::new()),
        MergeStrategy::ReplaceKeepingData => (current, previous),
        MergeStrategy::Keep => (previous, current),
    };
    for expression in list_rules_on_native_fields(kind, version) {
        preferred.retain(|element| !element.is_rule_with_expression(expression));
    }
    let mut inserted: Vec<Element> = Vec::new();
    for element in preferred.into_iter().chain(data_source.into_iter().filter(Element::declares_data)) {
        if element.insert_into(version) && !inserted.iter().any(|field| element.is_inside(field)) {
            inserted.push(element);
        }
    }
    let mut records: Vec<_> = inserted.iter().map(Element::to_record).collect();
    records.sort();
    records
}

fn replace_served_version(crd: &mut Value, before: &Value, after: &Value) {
    let Some(versions) = crd["spec"]["versions"].as_array_mut() else { return };
    for part in ["schema", "subresources", "additionalPrinterColumns"] {
        if after[part] == before[part] {
            continue;
        }
        // The API server keeps one copy of a part that all versions share, and rejects a webhook's patch that splits it.
        let is_shared = versions.iter().all(|version| version[part] == before[part]);
        for version in versions.iter_mut().filter(|version| is_shared || version["name"] == SERVED_VERSION) {
            version[part] = after[part].clone();
        }
    }
}
