//! The steps before a call reaches its service: outages, credentials, throttling, faults and the call log.

use std::{collections::HashMap, time::Instant};

use fastrand::Rng;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::oneshot;

use super::{
    SimConfig,
    action::{Service, is_mutating},
    error::{Result, SimError},
    faults::{Faults, Outcome},
    ids::Location,
    state::{AwsState, Caller, Invocation},
    table::ReadView,
    wire::Request,
};

/// One wire call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub service: String,
    pub action: String,
    pub request: Value,
    /// The error code. A call that got no response and had no effect has `Outage` or `Hang`.
    pub error: Option<String>,
    pub account: String,
    pub region: String,
    pub access_key: String,
    pub mutating: bool,
    /// Whether the response was replayed for an idempotency token, with no effect.
    pub replay: bool,
    pub at: Timestamp,
}

pub enum Delivery {
    Respond(Result),
    Disconnect,
    Hang,
}

struct TokenBucket {
    tokens: f64,
    filled: Instant,
}

struct Breakpoint {
    mutation_index: usize,
    sender: oneshot::Sender<()>,
}

pub struct Gateway {
    pub state: AwsState,
    pub calls: Vec<Call>,
    pub faults: Faults,
    pub outage: bool,
    buckets: HashMap<(Location, Service), TokenBucket>,
    mutation_count: usize,
    breakpoints: Vec<Breakpoint>,
    rng: Rng,
}

impl Gateway {
    pub fn new(config: SimConfig) -> Self {
        Self {
            rng: Rng::with_seed(config.seed),
            state: AwsState::new(config),
            calls: Vec::new(),
            faults: Faults::default(),
            outage: false,
            buckets: HashMap::new(),
            mutation_count: 0,
            breakpoints: Vec::new(),
        }
    }

    pub fn add_breakpoint(&mut self, nth: usize) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.breakpoints.push(Breakpoint { mutation_index: self.mutation_count.saturating_add(nth), sender });
        receiver
    }

    pub fn handle_request(&mut self, request: Request) -> Delivery {
        let caller = self.state.keys.resolve_caller(&request.access_key, &request.region);
        let mut call = Call {
            service: request.service.name().into(),
            mutating: is_mutating(&request.action),
            action: request.action,
            request: request.parameters,
            error: None,
            account: caller.location.account.clone(),
            region: request.region,
            access_key: request.access_key,
            replay: false,
            at: Timestamp::now(),
        };
        if call.access_key.starts_with(super::OBSERVER_KEY) && !call.mutating {
            return self.invoke_action(request.service, &caller, &mut call, None);
        }
        let delivery = self.check_and_apply(request.service, &caller, &mut call).unwrap_or_else(|error| {
            call.error = Some(error.code.clone());
            Delivery::Respond(Err(error))
        });
        self.calls.push(call);
        delivery
    }

    fn check_and_apply(&mut self, service: Service, caller: &Caller, call: &mut Call) -> Result<Delivery> {
        if self.outage {
            call.error = Some("Outage".into());
            return Ok(Delivery::Disconnect);
        }
        if self.state.keys.is_revoked(&call.access_key) {
            return Err(SimError::invalid_credentials(service));
        }
        if !self.acquire_rate_limit_token(service, &caller.location) {
            return Err(SimError::throttled(service));
        }
        let outcome = self.faults.find_outcome(call);
        if !matches!(outcome, Some(Outcome::FailAsync(_))) {
            self.faults.consume_fault(call);
        }
        match outcome {
            Some(Outcome::Throttle) => Err(SimError::throttled(service)),
            // ER-3: EKS can report throttling as `InvalidRequestException`.
            Some(Outcome::ThrottleAsInvalidRequest) => Err(SimError::invalid_request("Request limit exceeded.")),
            Some(Outcome::ServerError) => Err(SimError::internal_error(service)),
            Some(Outcome::AccessDenied) => {
                Err(SimError::access_denied(service, &caller.arn(), &format!("{}:{}", call.service, call.action)))
            }
            Some(Outcome::NotFound) => Err(SimError::not_found(service, &call.action)),
            Some(Outcome::Hang) => {
                call.error = Some("Hang".into());
                Ok(Delivery::Hang)
            }
            Some(Outcome::LostResponse) => {
                self.invoke_action(service, caller, call, None);
                Ok(Delivery::Disconnect)
            }
            Some(Outcome::FailAsync(code)) => Ok(self.invoke_action(service, caller, call, Some(&code))),
            None => Ok(self.invoke_action(service, caller, call, None)),
        }
    }

    fn invoke_action(
        &mut self,
        service: Service,
        caller: &Caller,
        call: &mut Call,
        async_failure: Option<&str>,
    ) -> Delivery {
        let view = ReadView { now: call.at, lag: Some(self.state.config.stale_read_lag) };
        let invocation = Invocation { service, action: &call.action, request: &call.request, caller, async_failure };
        let response = self.state.invoke(&invocation, view);
        call.replay = response.as_ref().is_ok_and(|response| response.replay);
        call.error = response.as_ref().err().map(|error| error.code.clone());
        // An asynchronous failure is consumed only by a call that starts an operation.
        if async_failure.is_some() && response.is_ok() && !call.replay {
            self.faults.consume_fault(call);
        }
        if call.mutating && self.reaches_breakpoint() {
            return Delivery::Hang;
        }
        Delivery::Respond(response.map(|mut response| {
            if self.state.config.shuffle_lists {
                shuffle_sets(&mut response.body, &mut self.rng);
            }
            response.body
        }))
    }

    fn reaches_breakpoint(&mut self) -> bool {
        self.mutation_count += 1;
        let reached = self.breakpoints.extract_if(.., |breakpoint| breakpoint.mutation_index == self.mutation_count);
        // A breakpoint whose receiver was dropped has no effect.
        reached.filter_map(|breakpoint| breakpoint.sender.send(()).ok()).count() > 0
    }

    fn acquire_rate_limit_token(&mut self, service: Service, location: &Location) -> bool {
        let Some(rate) = self.state.config.rate_limit else { return true };
        let (now, burst) = (Instant::now(), (rate * self.state.config.rate_limit_burst.as_secs_f64()).max(1.0));
        let bucket =
            self.buckets.entry((location.clone(), service)).or_insert(TokenBucket { tokens: burst, filled: now });
        bucket.tokens = burst.min(bucket.tokens + rate * (now - bucket.filled).as_secs_f64());
        bucket.filled = now;
        let allowed = bucket.tokens >= 1.0;
        if allowed {
            bucket.tokens -= 1.0;
        }
        allowed
    }
}

/// AWS does not specify the order of these lists. Shuffling them exposes a client that depends on it.
fn shuffle_sets(value: &mut Value, rng: &mut Rng) {
    const SETS: [&str; 6] = ["Tags", "SecurityGroups", "SecurityGroupIds", "Groups", "Instances", "Images"];
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| shuffle_sets(item, rng)),
        Value::Object(fields) => {
            for (name, field) in fields {
                if SETS.contains(&name.as_str())
                    && let Some(items) = field.as_array_mut()
                {
                    rng.shuffle(items);
                }
                shuffle_sets(field, rng);
            }
        }
        _ => {}
    }
}
