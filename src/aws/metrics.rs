//! The count of AWS requests.

use crate::model::account::ErrorClass;
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

/// The default is not registered, as in the CLI.
#[derive(Default)]
pub struct AwsMetrics {
    calls: Family<[(&'static str, &'static str); 3], Counter>,
}

impl AwsMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register("aws_calls", "AWS requests, by service, action and outcome", metrics.calls.clone());
        metrics
    }

    pub(super) fn count_call(&self, service: &'static str, action: &'static str, error_class: Option<ErrorClass>) {
        let outcome = match error_class {
            None | Some(ErrorClass::NotFound) => "ok",
            Some(ErrorClass::Throttled) => "throttled",
            Some(ErrorClass::Denied) => "denied",
            Some(ErrorClass::Conflict | ErrorClass::Rejected | ErrorClass::Unavailable) => "error",
        };
        self.calls.get_or_create(&[("service", service), ("action", action), ("outcome", outcome)]).inc();
    }
}
