//! Maps SDK errors to the classes that the planner distinguishes.

use crate::{
    model::account::{AwsError, ErrorClass},
    util::text::{escape_to_one_line, join_items},
};
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_eks::{
    config::http::HttpResponse,
    error::{ConnectorError, ProvideErrorMetadata, SdkError},
};
use aws_sdk_sts::operation::{
    assume_role::AssumeRoleError, assume_role_with_web_identity::AssumeRoleWithWebIdentityError,
};
use std::error::Error;

type DynError = dyn Error + 'static;

const INVALID_CREDENTIALS_CODES: [&str; 8] = [
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "RequestExpired",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];
const THROTTLING_CODE_PARTS: [&str; 3] = ["Throttl", "TooManyRequests", "RequestLimitExceeded"];
/// ER-3: EKS also throttles with a plain InvalidRequestException.
const THROTTLING_MESSAGE: &str = "Request limit exceeded";
/// IAM-1, IAM-3: EKS reports the denial of a call that it makes for the caller as a 400.
const DENIED_MESSAGE_PARTS: [&str; 2] = ["not authorized", "missing permission"];
const DENIED_CODE_PARTS: [&str; 2] = ["AccessDenied", "Unauthorized"];
const CONFLICT_CODE_PARTS: [&str; 5] =
    ["ResourceInUse", "AlreadyExists", "Conflict", "ConcurrentModification", "ResourceContention"];
const NOT_FOUND_CODE_PARTS: [&str; 5] =
    ["NotFound", "NoSuchEntity", "LaunchTemplateId.Malformed", "InvalidAMIID", "InvalidInstanceType"];

/// `action` is the IAM action of the failed request, such as `eks:CreateNodegroup`.
pub(super) fn convert_sdk_error<E>(action: &str, error: &SdkError<E, HttpResponse>) -> AwsError
where
    E: ProvideErrorMetadata + Error + 'static,
{
    if let SdkError::ServiceError(response) = error {
        let (code, message) = (error.code().unwrap_or("no code"), error.message().unwrap_or_default());
        // The encoded part is long, differs for each request, and needs another permission to decode.
        let message = message.split(" Encoded authorization failure").next().unwrap_or(message);
        let class = classify_response(response.raw().status().as_u16(), code, message);
        return AwsError {
            class,
            action: action.to_owned(),
            message: escape_to_one_line(&format!("{code}: {message}")),
        };
    }
    match find_cause::<CredentialsError>(error) {
        Some(cause) => convert_credentials_error(action, cause),
        None => AwsError {
            class: ErrorClass::Unavailable,
            action: action.to_owned(),
            message: join_items(list_causes(error), ": "),
        },
    }
}

/// A failure to obtain credentials is either transient or `Denied`.
fn convert_credentials_error(action: &str, error: &CredentialsError) -> AwsError {
    // A failed STS request is reported under its own action, which is the one to grant.
    let sts_error = find_cause::<SdkError<AssumeRoleError, HttpResponse>>(error)
        .map(|cause| convert_sdk_error("sts:AssumeRole", cause))
        .or_else(|| {
            let cause = find_cause::<SdkError<AssumeRoleWithWebIdentityError, HttpResponse>>(error)?;
            Some(convert_sdk_error("sts:AssumeRoleWithWebIdentity", cause))
        });
    if let Some(sts_error) = sts_error {
        let is_transient = matches!(sts_error.class, ErrorClass::Throttled | ErrorClass::Unavailable);
        return if is_transient { sts_error } else { AwsError { class: ErrorClass::Denied, ..sts_error } };
    }
    // Where no provider is configured, a failed connection to the instance metadata service is expected.
    let is_configured = !matches!(error, CredentialsError::CredentialsNotLoaded(_));
    let is_transient = is_configured && list_causes(error).any(is_transient_provider_failure);
    let mut message = join_items(list_causes(error), ": ");
    if !is_transient && message.contains("SSO") {
        message.push_str("; run `aws sso login`");
    }
    let class = if is_transient { ErrorClass::Unavailable } else { ErrorClass::Denied };
    AwsError { class, action: action.to_owned(), message }
}

fn is_transient_provider_failure(cause: &DynError) -> bool {
    let has_timed_out = matches!(cause.downcast_ref(), Some(CredentialsError::ProviderTimedOut(_)))
        || matches!(cause.downcast_ref(), Some(SdkError::<CredentialsError, HttpResponse>::TimeoutError(_)));
    let is_unreachable =
        cause.downcast_ref::<ConnectorError>().is_some_and(|error| error.is_timeout() || error.is_io());
    // The SDK exposes the error codes of SSO and the HTTP status of the Pod Identity agent only as text.
    let text = cause.to_string();
    let http_status = text
        .split_once("status from HTTP credential provider:")
        .and_then(|(_, status)| status.trim_matches(|character: char| !character.is_ascii_digit()).parse::<u16>().ok());
    let is_overloaded = matches!(http_status, Some(429 | 500..)) || contains_any(&text, &THROTTLING_CODE_PARTS);
    has_timed_out || is_unreachable || is_overloaded
}

/// Whether the credentials must be loaded again, as after a rotation of the credentials file.
pub(super) fn needs_new_session<E: ProvideErrorMetadata + Error + 'static>(error: &SdkError<E, HttpResponse>) -> bool {
    match find_cause::<CredentialsError>(error) {
        Some(cause) => convert_credentials_error("", cause).class == ErrorClass::Denied,
        None => error.code().is_some_and(|code| INVALID_CREDENTIALS_CODES.contains(&code)),
    }
}

/// `error` and its sources.
fn list_causes(error: &DynError) -> impl Iterator<Item = &DynError> {
    std::iter::successors(Some(error), |error| (*error).source())
}

fn find_cause<T: Error + 'static>(error: &DynError) -> Option<&T> {
    list_causes(error).find_map(|cause| cause.downcast_ref())
}

fn contains_any(text: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| text.contains(part))
}

/// For a single attempt, whose error is available only as the raw response.
pub(super) fn is_throttling_response(response: &HttpResponse) -> bool {
    if response.status().is_success() {
        return false;
    }
    let body = String::from_utf8_lossy(response.body().bytes().unwrap_or_default());
    response.status().as_u16() == 429
        || contains_any(&body, &THROTTLING_CODE_PARTS)
        || body.contains(THROTTLING_MESSAGE)
}

fn classify_response(status: u16, code: &str, message: &str) -> ErrorClass {
    if status == 429 || contains_any(code, &THROTTLING_CODE_PARTS) || message.starts_with(THROTTLING_MESSAGE) {
        ErrorClass::Throttled
    } else if status >= 500 || code == "IDPCommunicationError" {
        ErrorClass::Unavailable
    } else if matches!(status, 401 | 403)
        || contains_any(code, &DENIED_CODE_PARTS)
        || INVALID_CREDENTIALS_CODES.contains(&code)
        || contains_any(message, &DENIED_MESSAGE_PARTS)
    {
        ErrorClass::Denied
    } else if code == "DeleteConflict" {
        // The role has an attachment that ekspool did not make, so a retry cannot succeed.
        ErrorClass::Rejected
    } else if message.starts_with("Launch template could not be found") {
        // Preflight has just read the template, and EKS sees a new one only after a delay (LT-12, EC-8).
        ErrorClass::Conflict
    } else if contains_any(code, &CONFLICT_CODE_PARTS) {
        ErrorClass::Conflict
    } else if contains_any(code, &NOT_FOUND_CODE_PARTS) {
        ErrorClass::NotFound
    } else if status == 404 {
        // Without an AWS error code it may come from a proxy, and does not show that a resource was deleted.
        ErrorClass::Unavailable
    } else {
        ErrorClass::Rejected
    }
}

#[cfg(test)]
mod tests {
    use super::{ErrorClass::*, *};
    use aws_sdk_eks::error::ErrorMetadata;
    use std::time::Duration;

    #[test]
    fn responses_are_classified() {
        for (status, code, message, expected) in [
            (400, "InvalidRequestException", "Request limit exceeded.", Throttled),
            (503, "RequestLimitExceeded", "", Throttled),
            (400, "Throttling", "Rate exceeded", Throttled),
            (400, "ResourceLimitExceededException", "", Rejected),
            (
                400,
                "InvalidRequestException",
                "You are not authorized to launch instances with this launch template.",
                Denied,
            ),
            (400, "InvalidRequestException", "SLR already exists due to missing permissions for 'iam:GetRole'", Denied),
            (400, "InvalidLaunchTemplateId.VersionNotFound", "", NotFound),
            (400, "InvalidLaunchTemplateName.AlreadyExistsException", "", Conflict),
            (400, "InvalidParameterException", "Launch template could not be found : lt-1", Conflict),
            (400, "InvalidUserData.Malformed", "", Rejected),
            (404, "ResourceNotFoundException", "", NotFound),
            (409, "DeleteConflict", "", Rejected),
            (404, "no code", "", Unavailable),
            (500, "ServerException", "", Unavailable),
        ] {
            assert_eq!(classify_response(status, code, message), expected, "{code}");
        }
    }

    #[test]
    fn throttled_attempts_are_recognized_from_the_raw_response() {
        for (status, body, expected) in [
            (429, "", true),
            (400, "<Code>Throttling</Code>", true),
            (503, "<Code>RequestLimitExceeded</Code>", true),
            (400, r#"{"message":"Request limit exceeded."}"#, true),
            (500, "<Code>InternalError</Code>", false),
            (200, "<Key>Throttling</Key>", false),
        ] {
            let response = HttpResponse::new(u16::try_into(status).unwrap(), body.into());
            assert_eq!(is_throttling_response(&response), expected, "{status} {body}");
        }
    }

    fn build_sts_failure<E>(create_error: fn(ErrorMetadata) -> E, status: u16, code: &str) -> CredentialsError
    where
        E: Error + Send + Sync + 'static,
    {
        let response = HttpResponse::new(status.try_into().unwrap(), "".into());
        let error = create_error(ErrorMetadata::builder().code(code).build());
        CredentialsError::provider_error(SdkError::service_error(error, response))
    }

    #[test]
    fn sts_failures_are_transient_or_denied_and_name_the_sts_action() {
        let (role, web_identity) = (AssumeRoleError::generic, AssumeRoleWithWebIdentityError::generic);
        let timeout = SdkError::<AssumeRoleError, HttpResponse>::timeout_error("no response");
        for (error, expected) in [
            (build_sts_failure(role, 400, "Throttling"), (Throttled, "AssumeRole")),
            (build_sts_failure(role, 403, "AccessDenied"), (Denied, "AssumeRole")),
            (build_sts_failure(role, 400, "ValidationError"), (Denied, "AssumeRole")),
            (CredentialsError::provider_error(timeout), (Unavailable, "AssumeRole")),
            (build_sts_failure(web_identity, 400, "Throttling"), (Throttled, "AssumeRoleWithWebIdentity")),
            (build_sts_failure(web_identity, 400, "IDPCommunicationError"), (Unavailable, "AssumeRoleWithWebIdentity")),
            (build_sts_failure(web_identity, 400, "InvalidIdentityToken"), (Denied, "AssumeRoleWithWebIdentity")),
        ] {
            let converted = convert_credentials_error("eks:DescribeCluster", &error);
            assert_eq!((converted.class, converted.action.trim_start_matches("sts:")), expected, "{converted}");
        }
    }

    #[test]
    fn other_provider_failures_are_transient_only_for_an_outage() {
        let build_connection_error = || ConnectorError::io("connection refused".into());
        let build_http_failure = |status: u16| {
            let status = HttpResponse::new(status.try_into().unwrap(), "".into()).status();
            CredentialsError::provider_error(format!("Non-success status from HTTP credential provider: {status:?}"))
        };
        for (error, expected) in [
            (CredentialsError::provider_timed_out(Duration::from_secs(5)), Unavailable),
            (CredentialsError::unhandled(build_connection_error()), Unavailable),
            (build_http_failure(429), Unavailable),
            (build_http_failure(503), Unavailable),
            (build_http_failure(403), Denied),
            (CredentialsError::not_loaded(build_connection_error()), Denied),
            (CredentialsError::invalid_configuration("no such profile"), Denied),
        ] {
            assert_eq!(convert_credentials_error("eks:DescribeCluster", &error).class, expected, "{error:?}");
        }
    }
}
