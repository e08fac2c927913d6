//! Idempotency tokens (ST-12, EC-2). They never expire.

use std::collections::HashMap;

use serde_json::Value;

use super::{
    action::Service,
    error::{Result, SimError, require},
    fields::Fields,
};

#[derive(PartialEq, Eq, Hash)]
pub struct Token {
    service: Service,
    action: String,
    resource_names: [Value; 3],
    text: String,
}

impl Token {
    pub fn from_request(service: Service, action: &str, request: &Value) -> Result<Option<Self>> {
        let (field, length) = match service {
            Service::Eks => ("clientRequestToken", 33..=126),
            Service::Ec2 => ("ClientToken", 1..=128),
            _ => return Ok(None),
        };
        let Some(text) = request.get_str(field) else { return Ok(None) };
        require!(
            text.is_ascii() && length.contains(&text.len()),
            "The {field} parameter must be between {} and {} ASCII characters.",
            length.start(),
            length.end()
        );
        let resource_names = ["name", "clusterName", "nodegroupName"].map(|name| request[name].clone());
        Ok(Some(Self { service, action: action.into(), resource_names, text: text.into() }))
    }
}

/// The first request and response of each token.
#[derive(Default)]
pub struct Tokens(HashMap<Token, (Value, Value)>);

impl Tokens {
    /// EC2 rejects a token that is reused with other parameters. EKS replays the first response and ignores them.
    pub fn replay(&self, token: &Token, request: &Value) -> Option<Result> {
        let (first_request, response) = self.0.get(token)?;
        Some(if token.service == Service::Ec2 && first_request != request {
            Err(SimError::new(400, "IdempotentParameterMismatch", "The client token was used with other parameters."))
        } else {
            Ok(response.clone())
        })
    }

    pub fn record(&mut self, token: Token, request: &Value, response: &Value) {
        self.0.insert(token, (request.clone(), response.clone()));
    }
}
