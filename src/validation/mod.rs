//! Spec rules, preflight checks and the field impact table. The webhook, the controller and the CLI all use them.

pub mod admission_only;
mod control_characters;
pub mod impact;
pub mod interfaces;
mod nodes;
pub mod preflight;
mod spec;
mod tag_limit;
mod template;
#[cfg(test)]
mod tests;
pub mod update;
mod volumes;
pub mod warm_pool;

pub use crate::userdata::labels::{is_name, is_qualified_name};
pub use tag_limit::MAX_TAGS_PER_RESOURCE;

use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        field_path::FieldPath,
        kind::Kind,
        object::{EksConfig, Object, Pool},
    },
    model::replacement::ReplacementSettings,
    userdata,
};
use std::{collections::BTreeSet, fmt::Debug, ops::RangeInclusive};

/// Checks a pool without calling AWS. Errors have the reason `InvalidSpec`, and warnings `NoEffect`.
pub fn check_pool(pool: &Pool) -> Vec<Diagnostic> {
    check_object(pool, Reason::NoEffect, |diagnostics| check_pool_spec(pool, diagnostics))
}

/// [`check_pool`], and the rules that apply only to a spec that is being written.
pub fn check_pool_for_admission(pool: &Pool) -> Vec<Diagnostic> {
    check_object(pool, Reason::NoEffect, |diagnostics| {
        check_pool_spec(pool, diagnostics);
        admission_only::check(pool, diagnostics);
    })
}

fn check_pool_spec(pool: &Pool, diagnostics: &mut Vec<Diagnostic>) {
    spec::check(&pool.spec, diagnostics);
    nodes::check(pool, diagnostics);
    template::check(&pool.spec, diagnostics);
    interfaces::check(&pool.spec, diagnostics);
    warm_pool::check(&pool.spec, diagnostics);
    control_characters::check(&pool.spec, diagnostics);
    diagnostics.extend(ReplacementSettings::parse(&pool.spec).1);
    diagnostics.reject_if(
        pool.spec.is_standalone() && pool.meta.find_owner(Kind::MachinePool).is_some(),
        impact::SpecField::EksClusterName,
        "is only for standalone pools, and a MachinePool owns this pool: remove it",
    );
}

/// Checks an EKSConfig. Errors have the reason `InvalidSpec`, and warnings `TemplateSuspect`.
pub fn check_eksconfig(config: &EksConfig) -> Vec<Diagnostic> {
    check_object(config, Reason::TemplateSuspect, |diagnostics| {
        diagnostics.extend_under("spec", userdata::check_eksconfig(&config.spec));
    })
}

/// [`check_eksconfig`], and the rules that apply only to a spec that is being written.
pub fn check_eksconfig_for_admission(config: &EksConfig) -> Vec<Diagnostic> {
    check_object(config, Reason::TemplateSuspect, |diagnostics| {
        diagnostics.extend_under("spec", userdata::check_eksconfig(&config.spec));
        diagnostics.extend_under("spec", userdata::check_eksconfig_settings(&config.spec));
    })
}

fn check_object<Spec, Status>(
    object: &Object<Spec, Status>,
    warning_reason: Reason,
    check_spec: impl FnOnce(&mut Vec<Diagnostic>),
) -> Vec<Diagnostic> {
    // The API server stored these fields, so a newer CAPA's CRD defines them. One with a default cannot be removed.
    let message = "is unknown to this release of ekspool and has no effect: upgrade ekspool if you need it";
    let to_warning = |field: &String| warning_reason.with_message(message).with_field(field.as_str());
    let mut diagnostics: Vec<_> = object.unknown_fields.iter().map(to_warning).collect();
    match &object.spec_error {
        Some(error) => diagnostics.push(error.clone()),
        None => check_spec(&mut diagnostics),
    }
    // The user data checks have reasons of their own, which are for preflight.
    for diagnostic in &mut diagnostics {
        diagnostic.reason = if diagnostic.is_error() { Reason::InvalidSpec } else { warning_reason };
    }
    diagnostics
}

/// Shorthand for the spec rules.
trait DiagnosticList {
    fn reject_if(&mut self, condition: bool, field: impl Into<FieldPath>, message: impl Into<String>);
    fn warn_if(&mut self, condition: bool, field: impl Into<FieldPath>, message: impl Into<String>);
    /// Rejects `value` if it is set and not valid. `expected` completes the message "VALUE is not ...".
    fn check_format(
        &mut self,
        field: impl Into<FieldPath>,
        value: Option<&str>,
        is_valid: impl Fn(&str) -> bool,
        expected: &str,
    );
    fn reject_duplicate<T: Ord + Debug>(
        &mut self,
        field: impl Into<FieldPath>,
        noun: &str,
        items: impl IntoIterator<Item = T>,
    );
    /// Adds diagnostics whose fields are relative to `prefix`.
    fn extend_under(&mut self, prefix: impl Into<FieldPath>, diagnostics: Vec<Diagnostic>);
}

impl DiagnosticList for Vec<Diagnostic> {
    fn reject_if(&mut self, condition: bool, field: impl Into<FieldPath>, message: impl Into<String>) {
        if condition {
            self.push(Diagnostic::invalid_spec(field, message));
        }
    }

    fn warn_if(&mut self, condition: bool, field: impl Into<FieldPath>, message: impl Into<String>) {
        if condition {
            self.push(Reason::NoEffect.with_message(message).with_field(field));
        }
    }

    fn check_format(
        &mut self,
        field: impl Into<FieldPath>,
        value: Option<&str>,
        is_valid: impl Fn(&str) -> bool,
        expected: &str,
    ) {
        if let Some(invalid_value) = value.filter(|value| !is_valid(value)) {
            self.push(Diagnostic::invalid_spec(field, format!("{invalid_value:?} is not {expected}")));
        }
    }

    fn reject_duplicate<T: Ord + Debug>(
        &mut self,
        field: impl Into<FieldPath>,
        noun: &str,
        items: impl IntoIterator<Item = T>,
    ) {
        let mut seen = BTreeSet::new();
        if let Some(duplicate) = items.into_iter().find_map(|item| seen.replace(item)) {
            self.push(Diagnostic::invalid_spec(field, format!("{noun} {duplicate:?} occurs more than once")));
        }
    }

    fn extend_under(&mut self, prefix: impl Into<FieldPath>, diagnostics: Vec<Diagnostic>) {
        let prefix = prefix.into();
        self.extend(diagnostics.into_iter().map(|diagnostic| diagnostic.with_field_prefix(&prefix)));
    }
}

/// Whether `text` has a length in `length`, and only ASCII letters, digits and characters from `symbols`.
fn matches_charset(text: &str, length: RangeInclusive<usize>, symbols: &str) -> bool {
    length.contains(&text.len())
        && text.chars().all(|character| character.is_ascii_alphanumeric() || symbols.contains(character))
}
