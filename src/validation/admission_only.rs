//! Spec rules that admission and `ekspool validate` apply, and that the controller does not apply to a stored spec.
//!
//! A pool that was stored with such a spec keeps scaling. Preflight applies the same rules when nodes are launched.

use super::{DiagnosticList, impact::SpecField};
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        object::Pool,
        pool::{AmiType, PoolSpec},
        version::KubernetesVersion,
    },
    userdata::{self, Family, UserDataFragments},
    util::json::get_non_empty,
};
use regex::Regex;
use std::sync::LazyLock;

pub(super) fn check(pool: &Pool, diagnostics: &mut Vec<Diagnostic>) {
    if let Some(template) = &pool.spec.aws_launch_template {
        let settings = userdata::check_fragment_settings(&UserDataFragments::from_template(template));
        diagnostics.extend_under(SpecField::AwsLaunchTemplateUserData, settings);
    }
    // EKS is known to enforce the limit at creation. An existing node group may be above it.
    let may_exist = pool.status.nodegroup.is_some() || pool.is_takeover() || pool.spec.adopt == Some(true);
    let reason = if may_exist { Reason::NoEffect } else { Reason::InvalidSpec };
    diagnostics.extend(check_spec_max_unavailable(&pool.spec).map(|error| Diagnostic { reason, ..error }));
    check_release(pool, diagnostics);
}

/// Rejects an edit of `maxUnavailable` that exceeds the limit.
pub fn check_max_unavailable_edit(old: &PoolSpec, new: &PoolSpec) -> Option<Diagnostic> {
    if get_max_unavailable(old) == get_max_unavailable(new) { None } else { check_spec_max_unavailable(new) }
}

fn get_max_unavailable(spec: &PoolSpec) -> Option<i32> {
    spec.update_config?.max_unavailable
}

fn check_spec_max_unavailable(spec: &PoolSpec) -> Option<Diagnostic> {
    // Other rules reject a maxSize below 1, and the schema a maxUnavailable above 100.
    let max_size = spec.scaling?.max_size.filter(|max_size| *max_size >= 1)?;
    check_max_unavailable(get_max_unavailable(spec).filter(|count| *count <= 100)?, max_size)
}

/// EKS rejects a `maxUnavailable` above the node group's maximum size (UC-14).
pub fn check_max_unavailable(max_unavailable: i32, max_size: i32) -> Option<Diagnostic> {
    let message = format!(
        "{max_unavailable} is greater than the maximum size {max_size}, which EKS rejects: lower it, raise \
         spec.scaling.maxSize, or use maxUnavailablePercentage"
    );
    (max_unavailable > max_size).then(|| Diagnostic::invalid_spec("spec.updateConfig.maxUnavailable", message))
}

/// An Amazon Linux or Windows release starts with its Kubernetes version, which must be the node group's (UV-8).
fn check_release(pool: &Pool, diagnostics: &mut Vec<Diagnostic>) {
    // These end with a date. A Bottlerocket release starts with its own version, and ends with a commit.
    static DATED_RELEASE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"-20\d\d\.?\d\d\.?\d\d$").ok());
    let spec = &pool.spec;
    let (Some(release), Some(version)) = (get_non_empty(&spec.ami_version), get_non_empty(&spec.version)) else {
        return;
    };
    let (Ok(release_version), Ok(version)) = (release.parse::<KubernetesVersion>(), version.parse()) else { return };
    let is_unapplied =
        pool.binding().is_some_and(|binding| binding.unapplied.contains_key(SpecField::AmiVersion.path()));
    if is_unapplied
        || spec.ami_type.and_then(AmiType::family) == Some(Family::Bottlerocket)
        || !DATED_RELEASE.as_ref().is_some_and(|pattern| pattern.is_match(release))
    {
        return;
    }
    let message = format!(
        "{release} is a release for Kubernetes {release_version}, and spec.version is {version}: change one of them"
    );
    diagnostics.reject_if(release_version < version, SpecField::AmiVersion, &message);
    // A node group can run a later version than the spec requests.
    diagnostics.warn_if(release_version > version, SpecField::AmiVersion, message);
}
