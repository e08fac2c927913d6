//! AWS errors, with each service's own codes.

use std::fmt;

use super::action::Service;

pub type Result<T = serde_json::Value> = std::result::Result<T, SimError>;

const VALIDATION_ERROR: &str = "ValidationError";

/// An error as AWS would return it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SimError {
    pub status: u16,
    pub code: String,
    pub message: String,
}

/// Returns [`SimError::invalid_parameter`] with the formatted message unless the condition is true.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let is_valid: bool = $condition;
        if !is_valid {
            return Err($crate::aws::SimError::invalid_parameter(format!($($message)+)));
        }
    };
}
pub(super) use require;

impl SimError {
    pub(super) fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self { status, code: code.into(), message: message.into() }
    }

    /// An invalid parameter. [`Self::with_service_code`] gives it the code of the service that was called.
    pub(super) fn invalid_parameter(message: impl Into<String>) -> Self {
        Self::new(400, VALIDATION_ERROR, message)
    }

    pub(super) fn with_service_code(self, service: Service) -> Self {
        let code = match service {
            _ if self.code != VALIDATION_ERROR => return self,
            Service::Eks => "InvalidParameterException",
            Service::Ec2 => "InvalidParameterValue",
            Service::Ssm => "ValidationException",
            Service::AutoScaling | Service::Iam | Service::Sts => VALIDATION_ERROR,
        };
        Self { code: code.into(), ..self }
    }

    /// ER-1: EKS rejects some requests with this code instead of `InvalidParameterException`.
    pub(super) fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(400, "InvalidRequestException", message)
    }

    pub(super) fn unknown_action(action: &str) -> Self {
        Self::new(400, "InvalidAction", format!("The simulator does not implement the action {action}."))
    }

    /// ER-2, ER-5, ER-6: each service has its own status and code for throttling.
    pub(super) fn throttled(service: Service) -> Self {
        match service {
            Service::Eks => Self::new(429, "TooManyRequestsException", "Too Many Requests"),
            Service::Ec2 => Self::new(503, "RequestLimitExceeded", "Request limit exceeded."),
            Service::Ssm => Self::new(400, "ThrottlingException", "Rate exceeded"),
            Service::AutoScaling | Service::Iam | Service::Sts => Self::new(400, "Throttling", "Rate exceeded"),
        }
    }

    pub(super) fn internal_error(service: Service) -> Self {
        let code = match service {
            Service::Eks => "ServerException",
            Service::Ec2 => "InternalError",
            Service::Ssm => "InternalServerError",
            Service::Iam => "ServiceFailure",
            Service::AutoScaling | Service::Sts => "InternalFailure",
        };
        Self::new(500, code, "An internal error has occurred.")
    }

    pub(super) fn access_denied(service: Service, principal: &str, permission: &str) -> Self {
        let (status, code) = match service {
            Service::Eks => (403, "AccessDeniedException"),
            Service::Ec2 => (403, "UnauthorizedOperation"),
            Service::Ssm => (400, "AccessDeniedException"),
            Service::AutoScaling | Service::Iam | Service::Sts => (403, "AccessDenied"),
        };
        Self::new(status, code, format!("User: {principal} is not authorized to perform: {permission}"))
    }

    /// The error with which `service` reports that the resource of `action` does not exist.
    pub(super) fn not_found(service: Service, action: &str) -> Self {
        let (status, code, message) = match service {
            Service::Eks if matches!(action, "TagResource" | "UntagResource") => {
                (404, "NotFoundException", "Resource not found.")
            }
            Service::Eks => (404, "ResourceNotFoundException", "The requested resource was not found."),
            Service::Ec2 => (400, "InvalidLaunchTemplateId.NotFound", "The specified launch template does not exist."),
            Service::AutoScaling => (400, VALIDATION_ERROR, "AutoScalingGroup name not found"),
            Service::Iam => (404, "NoSuchEntity", "The requested entity cannot be found."),
            Service::Ssm => (400, "ParameterNotFound", ""),
            // STS does not disclose whether a role exists.
            Service::Sts => (403, "AccessDenied", "The caller is not authorized to assume the role."),
        };
        Self::new(status, code, message)
    }

    pub(super) fn invalid_credentials(service: Service) -> Self {
        let (status, code) = match service {
            Service::Eks => (403, "UnrecognizedClientException"),
            Service::Ec2 => (401, "AuthFailure"),
            Service::Ssm => (400, "UnrecognizedClientException"),
            Service::AutoScaling | Service::Iam | Service::Sts => (403, "InvalidClientTokenId"),
        };
        Self::new(status, code, "The security token included in the request is invalid.")
    }
}

impl fmt::Display for SimError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for SimError {}
