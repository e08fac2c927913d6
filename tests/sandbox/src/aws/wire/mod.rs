//! Conversion between HTTP messages and JSON in boto3's format.

mod query;
mod rest;
mod xml;

use axum::{
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::{Map, Value, json};

use super::{
    REGION,
    action::Service,
    error::{Result, SimError},
    fields::missing_parameter,
};

const REQUEST_ID: &str = "00000000-0000-4000-a000-000000000000";

pub struct Request {
    pub service: Service,
    pub action: String,
    pub parameters: Value,
    pub access_key: String,
    pub region: String,
}

/// An error includes the service whose protocol must encode it. Signatures are not verified.
pub fn decode(
    method: &Method,
    uri: &Uri,
    headers: &HeaderMap,
    body: &[u8],
) -> std::result::Result<Request, (Service, SimError)> {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let scope = header("authorization").and_then(parse_credential_scope);
    // The only unsigned call is STS's `AssumeRoleWithWebIdentity`.
    let (access_key, region, service) = scope.unwrap_or(("", REGION, Service::Sts));
    let decoded = match service {
        Service::Eks => parse_json_object(body).and_then(|body| rest::decode(method, uri, body)),
        Service::Ssm => header("x-amz-target")
            .and_then(|target| target.strip_prefix("AmazonSSM."))
            .ok_or_else(|| missing_parameter("X-Amz-Target"))
            .and_then(|action| Ok((action.into(), parse_json_object(body)?.into()))),
        Service::Ec2 | Service::AutoScaling | Service::Iam | Service::Sts => query::decode(service, body),
    };
    match decoded {
        Ok((action, parameters)) if scope.is_some() || action == "AssumeRoleWithWebIdentity" => {
            Ok(Request { service, action, parameters, access_key: access_key.into(), region: region.into() })
        }
        Err(error) if scope.is_some() => Err((service, error.with_service_code(service))),
        _ => {
            let message = "The request is not signed for a service that the simulator implements.";
            Err((service, SimError::new(403, "MissingAuthenticationToken", message)))
        }
    }
}

pub fn encode(service: Service, action: &str, response: Result) -> Response {
    let (status, error_type) = match &response {
        Ok(_) => (StatusCode::OK, None),
        Err(error) => (
            StatusCode::from_u16(error.status).unwrap_or(StatusCode::BAD_REQUEST),
            Some([("x-amzn-errortype", error.code.clone())]),
        ),
    };
    let json =
        |response: Result| response.unwrap_or_else(|error| json!({"__type": error.code, "message": error.message}));
    let (content_type, body) = match service {
        Service::Eks => ("application/json", json(response).to_string()),
        Service::Ssm => ("application/x-amz-json-1.1", json(response).to_string()),
        Service::Ec2 => ("text/xml", xml::encode_ec2_document(action, response)),
        Service::AutoScaling | Service::Iam | Service::Sts => {
            ("text/xml", xml::encode_query_document(action, response))
        }
    };
    (status, error_type, [("content-type", content_type), ("x-amzn-requestid", REQUEST_ID)], body).into_response()
}

/// The access key, region and service of `Credential=<key>/<date>/<region>/<service>/aws4_request`.
fn parse_credential_scope(authorization: &str) -> Option<(&str, &str, Service)> {
    let mut parts = authorization.split_once("Credential=")?.1.split('/');
    Some((parts.next()?, parts.nth(1)?, Service::parse(parts.next()?)?))
}

fn parse_json_object(body: &[u8]) -> Result<Map<String, Value>> {
    if body.is_empty() {
        return Ok(Map::new());
    }
    serde_json::from_slice(body)
        .map_err(|error| SimError::invalid_parameter(format!("The body is not a JSON object: {error}")))
}
