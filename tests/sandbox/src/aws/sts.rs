//! STS, and the access keys that identify callers.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;

use super::{
    ACCOUNT, OPERATOR_KEY, POD_IDENTITY_KEY, SECRET_KEY,
    action::Service,
    error::{Result, SimError, require},
    fields::{Fields, is_valid_name},
    ids::{Location, generate_iam_id},
    policy,
    state::{Accounts, Caller, Invocation},
};

#[derive(Clone)]
struct Identity {
    account: String,
    session: Option<String>,
    restricted: bool,
    has_session_tags: bool,
}

impl Identity {
    fn user(key: &str, account: &str) -> Self {
        Self {
            account: account.into(),
            session: None,
            restricted: key.starts_with(OPERATOR_KEY),
            has_session_tags: key == POD_IDENTITY_KEY,
        }
    }
}

pub struct AccessKeys {
    known: HashMap<String, Identity>,
    revoked: HashSet<String>,
    rng: Rng,
}

impl AccessKeys {
    pub fn new(seed: u64) -> Self {
        Self { known: HashMap::new(), revoked: HashSet::new(), rng: Rng::with_seed(seed) }
    }

    pub fn add(&mut self, key: &str, account: &str) {
        self.revoked.remove(key);
        self.known.insert(key.into(), Identity::user(key, account));
    }

    pub fn revoke(&mut self, key: &str) {
        self.revoked.insert(key.into());
    }

    pub fn is_revoked(&self, key: &str) -> bool {
        self.revoked.contains(key)
    }

    pub fn resolve_caller(&self, key: &str, region: &str) -> Caller {
        let Identity { account, session, restricted, has_session_tags } =
            self.known.get(key).cloned().unwrap_or_else(|| Identity::user(key, ACCOUNT));
        Caller { location: Location { account, region: region.into() }, session, restricted, has_session_tags }
    }
}

pub fn handle_action(keys: &mut AccessKeys, accounts: &mut Accounts, call: &Invocation, now: Timestamp) -> Result {
    match call.action {
        "GetCallerIdentity" => {
            Ok(json!({"Account": call.caller.location.account, "Arn": call.caller.arn(), "UserId": "AIDASANDBOX"}))
        }
        "AssumeRole" => assume_role(keys, accounts, call, now),
        "AssumeRoleWithWebIdentity" => {
            call.request.require_str("WebIdentityToken")?;
            assume_role(keys, accounts, call, now)
        }
        other => Err(SimError::unknown_action(other)),
    }
}

fn assume_role(keys: &mut AccessKeys, accounts: &mut Accounts, call: &Invocation, now: Timestamp) -> Result {
    let Invocation { request, caller, action, .. } = *call;
    let (arn, session_name) = (request.require_str("RoleArn")?, request.require_str("RoleSessionName")?);
    require!(is_valid_name(session_name, 2..=64, "_+=,.@-"), "'{session_name}' is not a valid roleSessionName.");
    let seconds = request.get_number_in_range("DurationSeconds", 900..=43_200)?.unwrap_or(3600);
    let account = arn.split(':').nth(4).ok_or_else(|| SimError::invalid_parameter(format!("{arn} is invalid")))?;
    let location = Location { account: account.into(), region: caller.location.region.clone() };
    let external_id = request.get_str("ExternalId");
    let role = accounts
        .get_roles(&location)
        .find_by_arn(arn)
        .filter(|role| action != "AssumeRole" || !policy::requires_other_external_id(&role.trust, external_id))
        .ok_or_else(|| {
            SimError::access_denied(Service::Sts, &caller.arn(), &format!("sts:{action} on resource: {arn}"))
        })?;

    // IAM-8: the trust policy must also allow the caller's transitive tags.
    let has_session_tags = action == "AssumeRole" && caller.has_session_tags;
    if has_session_tags && !policy::allows_action(&role.trust, "sts:TagSession") {
        return Err(SimError::access_denied(
            Service::Sts,
            &caller.arn(),
            &format!("sts:TagSession on resource: {arn}"),
        ));
    }

    let key = generate_iam_id("ASIA", &mut keys.rng);
    let session = Some(format!("{}/{session_name}", role.name));
    keys.known.insert(
        key.clone(),
        Identity { account: account.into(), session, restricted: caller.restricted, has_session_tags },
    );
    Ok(json!({
        "Credentials": {
            "AccessKeyId": key,
            "SecretAccessKey": SECRET_KEY,
            "SessionToken": "sandbox",
            "Expiration": format!("{:.0}", now + Duration::from_secs(seconds as u64)),
        },
        "AssumedRoleUser": {
            "Arn": keys.resolve_caller(&key, &location.region).arn(),
            "AssumedRoleId": format!("{}:{session_name}", role.id),
        },
    }))
}
