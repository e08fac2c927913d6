//! Why a pool's deletion keeps its node group.

use crate::api::{
    binding::Binding,
    diagnostic::Diagnostic,
    event::{Event, EventType, Transition},
};

#[derive(Clone, Debug, PartialEq, strum::Display)]
pub enum ReleaseCause {
    #[strum(to_string = "spec.deletionPolicy is Retain")]
    RetainPolicy,
    #[strum(to_string = "spec.deletionProtection is true")]
    DeletionProtection,
    #[strum(to_string = "CRD {0} is being deleted")]
    CrdDeletion(String),
    #[strum(to_string = "the object is a copy, such as a restored backup, whose owner references have not resolved")]
    Copy,
    #[strum(to_string = "namespace {0} is terminating")]
    NamespaceDeletion(String),
    #[strum(to_string = "pool {0} is waiting to adopt it")]
    WaitingAdopter(String),
}

impl ReleaseCause {
    pub fn to_event(&self, outcome: &str) -> Event {
        let event_type = if *self == Self::RetainPolicy { EventType::Normal } else { EventType::Warning };
        Event::new(event_type, Transition::Retained, format!("{outcome}, because {self}"))
    }

    /// For a release during which `failure` prevented reading the node group.
    pub fn to_unobserved_event(&self, binding: &Binding, failure: &Diagnostic) -> Event {
        let name = binding.describe_nodegroups();
        let outcome = match binding.deletion_requested {
            true => {
                format!("{name}, whose deletion was already requested, is left to EKS without a clean-up")
            }
            false => format!("{name} stays in EKS"),
        };
        let event = self.to_event(&outcome);
        Event { message: format!("{}; AWS was not reached: {failure}", event.message), ..event }
    }
}
