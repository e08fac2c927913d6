//! A RolloutSequence with its selectors, durations and approvals parsed.

use crate::{
    api::{
        diagnostic::Diagnostic,
        field_path::FieldPath,
        kind::ObjectKey,
        names,
        object::RolloutSequence,
        sequence::{Approval, ApprovalMode, LabelRequirement, LabelSelector, StageSpec},
    },
    model::{
        Tags,
        replacement::Concurrency,
        scheduling::{Requirement, SelectorOperator},
    },
    userdata::labels::{is_name, is_qualified_name},
    util::json,
};
use jiff::SignedDuration;
use std::{collections::HashSet, sync::Arc};

const MAX_SOAK: SignedDuration = SignedDuration::from_hours(24 * 90);

#[derive(Clone, Debug)]
pub struct SequencePolicy {
    pub object: Arc<RolloutSequence>,
    pub stages: Vec<StagePolicy>,
    /// If there are any, no rollout starts in a pool that one of `stages` selects.
    pub errors: Vec<Diagnostic>,
}

#[derive(Clone, Debug, Default)]
pub struct StagePolicy {
    pub name: String,
    /// Without the invalid requirements, so that an invalid selector selects every pool that it could have meant.
    pool_requirements: Vec<Requirement>,
    namespace_requirements: Vec<Requirement>,
    pub soak: SignedDuration,
    pub concurrency: Option<Concurrency>,
    pub needs_approval: bool,
    pub approval: Option<Approval>,
}

/// Identifies one rollout of one pool in an [`Approval`]. It is stored, so this function must not change.
pub fn compute_approval_digest(pool: &ObjectKey, target: &str) -> String {
    json::compute_sha256(format!("{pool} {target}").as_bytes())[..16].to_owned()
}

impl SequencePolicy {
    pub fn parse(object: Arc<RolloutSequence>) -> Self {
        if let Some(error) = object.spec_error.clone() {
            let catch_all = StagePolicy { name: "unparsable".into(), ..StagePolicy::default() };
            return Self { object, stages: vec![catch_all], errors: vec![error] };
        }
        let (mut stages, mut errors, mut seen_names) = (Vec::new(), Vec::new(), HashSet::new());
        for (index, spec) in object.spec.stages.iter().enumerate() {
            let mut parser =
                StageParser { spec, path: FieldPath::from("spec.stages").index(index), errors: &mut errors };
            if !seen_names.insert(&spec.name) {
                parser.reject("name", "the name occurs more than once: give each stage its own");
            }
            let approval = object.meta.annotation(&format!("{}{}", names::APPROVAL_PREFIX, spec.name));
            // An unparsable approval approves nothing.
            let approval = approval.and_then(|text| serde_json::from_str(text).ok());
            stages.push(StagePolicy { approval, ..parser.parse_stage() });
        }
        if stages.is_empty() {
            errors.push(Diagnostic::invalid_spec("spec.stages", "must have at least one stage"));
        }
        Self { object, stages, errors }
    }

    pub fn name(&self) -> &str {
        &self.object.key.name
    }

    pub fn is_paused(&self) -> bool {
        self.object.spec.paused == Some(true)
    }

    /// The index of the first stage that selects a pool. `namespace_labels` is `None` if they are unknown, in which case
    /// every `namespaceSelector` matches.
    pub fn find_stage(&self, pool_labels: &Tags, namespace_labels: Option<&Tags>) -> Option<usize> {
        self.stages.iter().position(|stage| {
            matches_labels(&stage.pool_requirements, pool_labels)
                && namespace_labels.is_none_or(|labels| matches_labels(&stage.namespace_requirements, labels))
        })
    }

    pub fn has_namespace_selector(&self) -> bool {
        self.stages.iter().any(|stage| !stage.namespace_requirements.is_empty())
    }
}

impl StagePolicy {
    pub fn is_approved(&self, pool: &ObjectKey, target: &str) -> bool {
        let covers_target = |approval: &Approval| approval.targets.contains(&compute_approval_digest(pool, target));
        !self.needs_approval || self.approval.as_ref().is_some_and(covers_target)
    }
}

fn matches_labels(requirements: &[Requirement], labels: &Tags) -> bool {
    requirements.iter().all(|requirement| requirement.matches_value(labels.get(&requirement.key).map(String::as_str)))
}

struct StageParser<'a> {
    spec: &'a StageSpec,
    path: FieldPath,
    errors: &'a mut Vec<Diagnostic>,
}

impl StageParser<'_> {
    fn reject(&mut self, field: &str, message: &str) {
        let message = format!("stage {:?}: {message}", self.spec.name);
        self.errors.push(Diagnostic::invalid_spec(self.path.child(field), message));
    }

    fn parse_stage(&mut self) -> StagePolicy {
        let spec = self.spec;
        // The name becomes part of an annotation's key.
        if !is_name(&spec.name) {
            self.reject("name", "use 1 to 63 letters, digits, -, _ and ., starting and ending with a letter or digit");
        }
        let concurrency = spec.max_concurrent.as_ref().and_then(Concurrency::parse);
        if let (Some(value), None) = (&spec.max_concurrent, concurrency) {
            let value = serde_json::json!(value);
            self.reject("maxConcurrent", &format!("{value} is not a positive count or a percentage from 1% to 100%"));
        }
        let namespace_selector = spec.namespace_selector.clone().unwrap_or_default();
        StagePolicy {
            name: spec.name.clone(),
            pool_requirements: self.parse_selector("poolSelector", &spec.pool_selector),
            namespace_requirements: self.parse_selector("namespaceSelector", &namespace_selector),
            soak: spec.soak.as_deref().map(|text| self.parse_soak(text)).unwrap_or_default(),
            concurrency,
            needs_approval: spec.approval == Some(ApprovalMode::Manual),
            approval: None,
        }
    }

    fn parse_soak(&mut self, text: &str) -> SignedDuration {
        let soak = text.parse().ok().filter(|soak| (SignedDuration::ZERO..=MAX_SOAK).contains(soak));
        if soak.is_none() {
            self.reject("soak", &format!("{text:?} is not a duration from 0s to {MAX_SOAK:#}, such as 30m or 48h"));
        }
        soak.unwrap_or_default()
    }

    fn parse_selector(&mut self, field: &str, selector: &LabelSelector) -> Vec<Requirement> {
        let from_labels = selector.match_labels.iter().map(|(key, value)| {
            (format!("{field}.matchLabels[{key}]"), check_syntax(Requirement::from_label(key.clone(), value.clone())))
        });
        let from_expressions = (selector.match_expressions.iter().enumerate())
            .map(|(index, expression)| (format!("{field}.matchExpressions[{index}]"), parse_expression(expression)));
        let mut requirements = Vec::new();
        for (field, result) in from_labels.chain(from_expressions) {
            match result {
                Ok(requirement) => requirements.push(requirement),
                Err(message) => self.reject(&field, &message),
            }
        }
        requirements
    }
}

fn parse_expression(LabelRequirement { key, operator, values }: &LabelRequirement) -> Result<Requirement, String> {
    let (parsed_operator, needs_values) = match operator.as_str() {
        "In" => (SelectorOperator::In, true),
        "NotIn" => (SelectorOperator::NotIn, true),
        "Exists" => (SelectorOperator::Exists, false),
        "DoesNotExist" => (SelectorOperator::DoesNotExist, false),
        _ => return Err(format!("operator {operator:?} is not In, NotIn, Exists or DoesNotExist")),
    };
    if values.is_empty() == needs_values {
        return Err(format!("operator {operator} takes {} values", if needs_values { "one or more" } else { "no" }));
    }
    check_syntax(Requirement { key: key.clone(), operator: parsed_operator, values: values.clone() })
}

fn check_syntax(requirement: Requirement) -> Result<Requirement, String> {
    if !is_qualified_name(&requirement.key) {
        return Err(format!("{:?} is not a valid label key", requirement.key));
    }
    match requirement.values.iter().find(|value| !value.is_empty() && !is_name(value)) {
        Some(value) => Err(format!("{value:?} is not a valid label value")),
        None => Ok(requirement),
    }
}
