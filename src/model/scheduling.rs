//! Selectors, tolerations and resource amounts, with Kubernetes' matching rules.

use super::nodegroup::{Effect, Taint};
use serde::Deserialize;
use std::{collections::BTreeMap, fmt, sync::Arc};

/// A string that many objects share.
pub type SharedString = Arc<str>;
pub type Labels = BTreeMap<SharedString, SharedString>;

/// CPU in millicores, and every other resource in its base unit.
pub type Resources = BTreeMap<SharedString, i64>;
pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";

/// The only key of a node selector's `matchFields`.
pub const NODE_NAME_FIELD: &str = "metadata.name";

/// One expression of a label selector or a node selector.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Requirement {
    pub key: String,
    pub operator: SelectorOperator,
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub enum SelectorOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    /// An operator of a later Kubernetes release. It matches every value.
    #[serde(other)]
    Unknown,
}

impl Requirement {
    pub fn from_label(key: String, value: String) -> Self {
        Self { key, operator: SelectorOperator::In, values: vec![value] }
    }

    /// `value` is `None` if the object lacks the label.
    pub fn matches_value(&self, value: Option<&str>) -> bool {
        let is_listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let compare_numbers = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            SelectorOperator::In => is_listed(),
            SelectorOperator::NotIn => !is_listed(),
            SelectorOperator::Exists => value.is_some(),
            SelectorOperator::DoesNotExist => value.is_none(),
            SelectorOperator::Gt => compare_numbers().is_some_and(|ordering| ordering.is_gt()),
            SelectorOperator::Lt => compare_numbers().is_some_and(|ordering| ordering.is_lt()),
            SelectorOperator::Unknown => true,
        }
    }

    pub fn matches_labels(&self, labels: &Labels) -> bool {
        self.matches_value(labels.get(self.key.as_str()).map(AsRef::as_ref))
    }
}

/// The syntax of `kubectl --selector`.
impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.join(","));
        match self.operator {
            SelectorOperator::In if self.values.len() == 1 => write!(f, "{key}={values}"),
            SelectorOperator::In => write!(f, "{key} in ({values})"),
            SelectorOperator::NotIn => write!(f, "{key} notin ({values})"),
            SelectorOperator::Exists | SelectorOperator::Unknown => write!(f, "{key}"),
            SelectorOperator::DoesNotExist => write!(f, "!{key}"),
            SelectorOperator::Gt => write!(f, "{key}>{values}"),
            SelectorOperator::Lt => write!(f, "{key}<{values}"),
        }
    }
}

/// A Node must meet every requirement of at least one term. Without terms, every Node matches.
pub type NodeSelectorTerms = Vec<Vec<Requirement>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    /// Empty for every key.
    pub key: String,
    /// `None` for every value.
    pub value: Option<String>,
    /// `None` for every effect.
    pub effect: Option<Effect>,
}

/// What a pod requires of a Node, apart from resources and volumes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeConstraints {
    pub node_selector: Vec<Requirement>,
    pub required_affinity: NodeSelectorTerms,
    pub tolerations: Vec<Toleration>,
}

impl NodeConstraints {
    /// Whether the scheduler may bind the pod to a Node with `taint`.
    pub fn tolerates_taint(&self, taint: &Taint) -> bool {
        taint.effect == Effect::PreferNoSchedule || self.has_toleration(&taint.key, &taint.value, taint.effect)
    }

    pub fn tolerates_cordon(&self) -> bool {
        self.has_toleration(CORDON_TAINT, "", Effect::NoSchedule)
    }

    fn has_toleration(&self, key: &str, value: &str, effect: Effect) -> bool {
        self.tolerations.iter().any(|toleration| {
            (toleration.key.is_empty() || toleration.key == key)
                && toleration.value.as_ref().is_none_or(|tolerated| tolerated == value)
                && toleration.effect.is_none_or(|tolerated| tolerated == effect)
        })
    }
}

pub const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// Whether a controller or a node agent removes `taint` once the Node has started.
pub fn is_startup_taint(taint: &Taint) -> bool {
    const KEYS: [&str; 5] = [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/network-unavailable",
        "node.cloudprovider.kubernetes.io/uninitialized",
        "node.cluster.x-k8s.io/uninitialized",
        "cni.istio.io/not-ready",
    ];
    // Cilium and the EBS, EFS, FSx and S3 CSI drivers use this suffix.
    KEYS.contains(&taint.key.as_str()) || taint.key.ends_with("/agent-not-ready")
}

pub fn add_resources(total: &mut Resources, amounts: &Resources) {
    for (name, amount) in amounts {
        let sum = total.entry(name.clone()).or_default();
        *sum = sum.saturating_add(*amount);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use SelectorOperator::*;

    #[test]
    fn requirements_match_as_in_kubernetes() {
        for (operator, expected) in [
            (In, [false, false, true, false]),
            (NotIn, [true, true, false, true]),
            (Exists, [false, true, true, true]),
            (DoesNotExist, [true, false, false, false]),
            (Gt, [false, false, false, true]),
            (Lt, [false, true, false, false]),
        ] {
            let requirement = Requirement { key: "size".into(), operator, values: vec!["5".into()] };
            let actual = [None, Some("4"), Some("5"), Some("10")].map(|value| requirement.matches_value(value));
            assert_eq!(actual, expected, "{requirement}");
        }
    }

    #[test]
    fn tolerations_match_key_value_and_effect() {
        let taint = Taint { key: "team".into(), value: "a".into(), effect: Effect::NoSchedule };
        for (key, value, effect, expected) in [
            ("", None, None, true),
            ("team", None, Some(Effect::NoSchedule), true),
            ("team", Some("a"), None, true),
            ("team", Some("b"), None, false),
            ("other", None, None, false),
            ("", None, Some(Effect::NoExecute), false),
        ] {
            let tolerations = vec![Toleration { key: key.into(), value: value.map(Into::into), effect }];
            let constraints = NodeConstraints { tolerations, ..NodeConstraints::default() };
            assert_eq!(constraints.tolerates_taint(&taint), expected, "{constraints:?}");
        }
    }
}
