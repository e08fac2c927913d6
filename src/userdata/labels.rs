//! The rules for a node's labels and taints, which are the same wherever they are set.

pub const NAME_RULE: &str = "1 to 63 letters, digits, -, _ and ., starting and ending with a letter or digit";
const TAINT_EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// The labels in Kubernetes' own domains that a kubelet may set on its node. It fails to start with any other.
const KUBELET_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const KUBELET_LABELS: [&str; 10] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
];

/// The syntax of a label value that is not empty.
pub fn is_name(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
        && text.trim_matches(['-', '_', '.']) == text
}

/// The syntax of a label key.
pub fn is_qualified_name(key: &str) -> bool {
    let is_domain_part = |part: &str| is_name(part) && !part.contains('_') && part == part.to_lowercase();
    match key.split_once('/') {
        Some((prefix, name)) => prefix.len() <= 253 && prefix.split('.').all(is_domain_part) && is_name(name),
        None => is_name(key),
    }
}

/// Whether kubelet fails to start if it is told to set the label `key`.
pub fn is_forbidden_for_kubelet(key: &str) -> bool {
    let Some((prefix, _)) = key.split_once('/') else { return false };
    let is_subdomain_of =
        |domain: &&str| prefix.strip_suffix(*domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let is_allowed = KUBELET_DOMAINS.iter().any(is_subdomain_of) || KUBELET_LABELS.contains(&key);
    ["kubernetes.io", "k8s.io"].iter().any(is_subdomain_of) && !is_allowed
}

/// Why kubelet rejects a label. The text completes a sentence about the list that contains it.
pub(super) fn check_label(key: &str, value: &str) -> Option<&'static str> {
    if !is_qualified_name(key) || !(value.is_empty() || is_name(value)) {
        return Some(
            "has a label with an invalid key or value, so kubelet fails to start: use up to 63 letters, digits, -, _ \
             and ., starting and ending with a letter or digit",
        );
    }
    is_forbidden_for_kubelet(key).then_some(
        "has a label in a reserved kubernetes.io or k8s.io domain, so kubelet fails to start: use your own prefix",
    )
}

/// Why kubelet rejects a taint. The text completes a sentence about the list that contains it.
pub(super) fn check_taint(key: &str, value: &str, effect: &str) -> Option<&'static str> {
    if !TAINT_EFFECTS.contains(&effect) {
        return Some(
            "has a taint without a valid effect, so the node cannot register: use NoSchedule, PreferNoSchedule or \
             NoExecute",
        );
    }
    (!is_qualified_name(key) || !(value.is_empty() || is_name(value))).then_some(
        "has a taint with an invalid key or value, so the node cannot register: use up to 63 letters, digits, -, _ and \
         ., starting and ending with a letter or digit",
    )
}
