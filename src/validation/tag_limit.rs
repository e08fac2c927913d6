//! The limit on a pool's AWS tags.

use super::impact::SpecField;
use crate::api::diagnostic::Diagnostic;

/// AWS allows 50 tags on a node group (ST-11), an Auto Scaling group (AS-7), a launch template and an instance.
pub const MAX_TAGS_PER_RESOURCE: usize = 50;
/// EKS adds 5 tags to the Auto Scaling group (AS-6).
const RESERVED_ON_AUTO_SCALING_GROUP: usize = 5;
/// ekspool adds 6 tags to a managed template's instances. The management-cluster tag is not counted: it is added only
/// to a resource that is under the limit.
const RESERVED_ON_MANAGED_TEMPLATE: usize = 6;

/// `tag_count` is the pool's own tags offline, and includes the control plane's in preflight.
pub(super) fn check_tag_count(tag_count: usize, has_managed_template: bool) -> Option<Diagnostic> {
    let reserved = if has_managed_template { RESERVED_ON_MANAGED_TEMPLATE } else { RESERVED_ON_AUTO_SCALING_GROUP };
    let limit = MAX_TAGS_PER_RESOURCE - reserved;
    (tag_count > limit).then(|| {
        let message = format!(
            "{tag_count} tags exceed the limit of {limit}, which includes the control plane's additionalTags: AWS \
             allows {MAX_TAGS_PER_RESOURCE} per resource, and ekspool and EKS add {reserved}"
        );
        Diagnostic::invalid_spec(SpecField::AdditionalTags, message)
    })
}
