//! Fault injection.

use serde::Deserialize;

use super::{Call, action::can_fail_async};

/// EKS's health issue codes (ST-13), and the error codes that only updates have.
const ASYNC_ERROR_CODES: &str = "AccessDenied AdmissionRequestDenied AmiIdNotFound AsgInstanceLaunchFailures \
    AutoScalingGroupInstanceRefreshActive AutoScalingGroupInvalidConfiguration AutoScalingGroupNotFound \
    AutoScalingGroupOptInRequired AutoScalingGroupRateLimitExceeded ClusterUnreachable ConfigurationConflict \
    Ec2InstanceTypeDoesNotExist Ec2LaunchTemplateDeletionFailure Ec2LaunchTemplateInvalidConfiguration \
    Ec2LaunchTemplateMaxLimitExceeded Ec2LaunchTemplateNotFound Ec2LaunchTemplateVersionMaxLimitExceeded \
    Ec2LaunchTemplateVersionMismatch Ec2SecurityGroupDeletionFailure Ec2SecurityGroupNotFound \
    Ec2SubnetInvalidConfiguration Ec2SubnetListTooLong Ec2SubnetMissingIpv6Assignment Ec2SubnetNotFound \
    EniLimitReached IamInstanceProfileNotFound IamLimitExceeded IamNodeRoleNotFound IamThrottling \
    InstanceLimitExceeded InsufficientFreeAddresses InsufficientNumberOfReplicas InternalFailure IpNotAvailable \
    K8sResourceNotFound KubernetesLabelInvalid LimitExceeded NodeCreationFailure NodeTerminationFailure \
    OperationNotPermitted PodEvictionFailure SecurityGroupNotFound SourceEc2LaunchTemplateNotFound SubnetNotFound \
    Unknown UnsupportedAddonModification VpcIdNotFound";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    /// An action's name, or `*`.
    pub action: String,
    /// Text that the request's JSON must contain.
    pub r#match: Option<String>,
    /// `Throttle`, `ThrottleAsInvalidRequest`, `ServerError`, `AccessDenied`, `NotFound`, `LostResponse`, `Hang`, or
    /// an update or health error code, with which an accepted call fails asynchronously.
    pub outcome: String,
    /// The number of calls that it applies to. The default is 1.
    pub count: Option<u32>,
    pub account: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum Outcome {
    Throttle,
    ThrottleAsInvalidRequest,
    ServerError,
    AccessDenied,
    NotFound,
    LostResponse,
    Hang,
    FailAsync(String),
}

impl Fault {
    fn parse_outcome(&self) -> Outcome {
        match self.outcome.as_str() {
            "Throttle" => Outcome::Throttle,
            "ThrottleAsInvalidRequest" => Outcome::ThrottleAsInvalidRequest,
            "ServerError" => Outcome::ServerError,
            "AccessDenied" => Outcome::AccessDenied,
            "NotFound" => Outcome::NotFound,
            "LostResponse" => Outcome::LostResponse,
            "Hang" => Outcome::Hang,
            code => Outcome::FailAsync(code.into()),
        }
    }

    pub(super) fn has_known_outcome(&self) -> bool {
        !self.fails_async() || ASYNC_ERROR_CODES.split_whitespace().any(|code| code == self.outcome)
    }

    fn fails_async(&self) -> bool {
        matches!(self.parse_outcome(), Outcome::FailAsync(_))
    }

    fn matches_call(&self, call: &Call) -> bool {
        self.count != Some(0)
            && (self.action == "*" || self.action == call.action)
            && (!self.fails_async() || can_fail_async(&call.action))
            && self.account.as_ref().is_none_or(|account| *account == call.account)
            && self.r#match.as_ref().is_none_or(|text| call.request.to_string().contains(text))
    }
}

#[derive(Default)]
pub struct Faults(Vec<Fault>);

impl Faults {
    pub fn add(&mut self, fault: Fault) {
        self.0.push(fault);
    }

    /// The outcome of the oldest fault that matches `call`.
    pub fn find_outcome(&self, call: &Call) -> Option<Outcome> {
        self.0.iter().find(|fault| fault.matches_call(call)).map(Fault::parse_outcome)
    }

    /// Decrements the `count` of the oldest fault that matches `call`.
    pub fn consume_fault(&mut self, call: &Call) {
        if let Some(fault) = self.0.iter_mut().find(|fault| fault.matches_call(call)) {
            fault.count = Some(fault.count.unwrap_or(1) - 1);
        }
    }
}
