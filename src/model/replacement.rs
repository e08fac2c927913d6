//! The replacement and drain settings, parsed and with their defaults.

use crate::api::{
    diagnostic::Diagnostic,
    pool::PoolSpec,
    replacement::{DrainPolicy, FailureAction, Promotion, ReplacementPolicy},
};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

const MAX_DURATION: SignedDuration = SignedDuration::from_hours(24 * 31);
const MIN_TIMEOUT: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReplacementSettings {
    pub policy: ReplacementPolicy,
    pub node_ready_timeout: SignedDuration,
    pub soak: SignedDuration,
    pub promotion: Promotion,
    pub on_failure: FailureAction,
    pub drain: DrainSettings,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DrainSettings {
    pub policy: DrainPolicy,
    pub concurrency: Concurrency,
    pub pod_ready_timeout: SignedDuration,
    pub node_timeout: SignedDuration,
    pub force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Concurrency {
    Count(usize),
    Percent(usize),
}

impl Concurrency {
    pub fn parse(value: &IntOrString) -> Option<Self> {
        match value {
            IntOrString::Int(count) => usize::try_from(*count).ok().filter(|count| *count > 0).map(Self::Count),
            IntOrString::String(text) => {
                let percent = text.strip_suffix('%')?.parse().ok()?;
                (1..=100).contains(&percent).then_some(Self::Percent(percent))
            }
        }
    }

    /// A percentage is rounded up.
    pub fn compute_node_count(self, total_node_count: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (total_node_count * percent).div_ceil(100).max(1),
        }
    }
}

impl ReplacementSettings {
    /// Also returns the invalid values, for which the settings have the defaults.
    pub fn parse(spec: &PoolSpec) -> (Self, Vec<Diagnostic>) {
        let rollout = spec.rollout.as_ref();
        let blue_green = rollout.and_then(|rollout| rollout.blue_green.clone()).unwrap_or_default();
        let drain = spec.drain.as_deref().cloned().unwrap_or_default();
        let mut errors = Vec::new();
        let mut parse_duration = |field: &str, text: Option<String>, min: SignedDuration, default_minutes: i64| {
            let default = SignedDuration::from_mins(default_minutes);
            let Some(text) = text else { return default };
            text.parse().ok().filter(|duration| (min..=MAX_DURATION).contains(duration)).unwrap_or_else(|| {
                let message =
                    format!("{text:?} is not a duration from {min:#} to {MAX_DURATION:#}, such as 90s or 10m");
                errors.push(Diagnostic::invalid_spec(field, message));
                default
            })
        };
        let node_ready_timeout =
            parse_duration("spec.rollout.blueGreen.nodeReadyTimeout", blue_green.node_ready_timeout, MIN_TIMEOUT, 15);
        let soak = parse_duration("spec.rollout.blueGreen.soak", blue_green.soak, SignedDuration::ZERO, 10);
        let pod_ready_timeout = parse_duration("spec.drain.podReadyTimeout", drain.pod_ready_timeout, MIN_TIMEOUT, 10);
        let node_timeout = parse_duration("spec.drain.timeout", drain.timeout, MIN_TIMEOUT, 30);
        let concurrency = drain.max_concurrent_nodes.as_ref().and_then(Concurrency::parse);
        if let (Some(value), None) = (&drain.max_concurrent_nodes, concurrency) {
            let message =
                format!("{} is not a positive count or a percentage from 1% to 100%", serde_json::json!(value));
            errors.push(Diagnostic::invalid_spec("spec.drain.maxConcurrentNodes", message));
        }
        let drain = DrainSettings {
            policy: drain.policy.unwrap_or_default(),
            concurrency: concurrency.unwrap_or(Concurrency::Percent(25)),
            pod_ready_timeout,
            node_timeout,
            force: rollout.is_some_and(|rollout| rollout.force == Some(true)),
        };
        let settings = Self {
            policy: spec.replacement_policy(),
            node_ready_timeout,
            soak,
            promotion: blue_green.promotion.unwrap_or_default(),
            on_failure: blue_green.on_failure.unwrap_or_default(),
            drain,
        };
        (settings, errors)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn parse_settings(spec: Value) -> (ReplacementSettings, Vec<Diagnostic>) {
        ReplacementSettings::parse(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn defaults_apply_to_an_empty_spec() {
        let (settings, errors) = parse_settings(json!({}));
        let durations =
            [settings.node_ready_timeout, settings.soak, settings.drain.pod_ready_timeout, settings.drain.node_timeout];
        assert_eq!(durations, [15, 10, 10, 30].map(SignedDuration::from_mins));
        assert_eq!((settings.policy, settings.drain.policy), (ReplacementPolicy::Never, DrainPolicy::IfReachable));
        assert_eq!((settings.drain.concurrency, errors), (Concurrency::Percent(25), Vec::new()));
    }

    #[test]
    fn concurrency_is_a_count_or_a_percentage_rounded_up() {
        for (value, expected) in [
            (json!(3), Some(3)),
            (json!("25%"), Some(8)),
            (json!("1%"), Some(1)),
            (json!("100%"), Some(30)),
            (json!(0), None),
            (json!(-1), None),
            (json!("3"), None),
            (json!("0%"), None),
            (json!("101%"), None),
        ] {
            let (settings, errors) = parse_settings(json!({"drain": {"maxConcurrentNodes": value}}));
            let actual = errors.is_empty().then(|| settings.drain.concurrency.compute_node_count(30));
            assert_eq!(actual, expected, "{value}");
        }
    }

    #[test]
    fn each_invalid_duration_is_named() {
        let blue_green = json!({"soak": "-1s", "nodeReadyTimeout": "0s"});
        let (_, errors) = parse_settings(json!({"rollout": {"blueGreen": blue_green}, "drain": {"timeout": "10"}}));
        let fields: Vec<_> = errors.into_iter().map(|error| error.field.unwrap().to_string()).collect();
        assert_eq!(
            fields,
            ["spec.rollout.blueGreen.nodeReadyTimeout", "spec.rollout.blueGreen.soak", "spec.drain.timeout"]
        );
    }
}
