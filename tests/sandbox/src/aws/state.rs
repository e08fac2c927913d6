//! The state of all accounts and regions, and the dispatch of an action to its service.

use std::collections::HashMap;

use serde_json::Value;

use super::{
    ACCOUNT, REGION, SimConfig,
    action::Service,
    autoscaling, ec2, eks,
    error::{Result, SimError, require},
    iam::{self, Roles},
    ids::Location,
    instance_profiles::{self, InstanceProfile},
    policy,
    region::Region,
    ssm,
    sts::{self, AccessKeys},
    table::ReadView,
    tokens::Token,
};

pub struct Caller {
    pub location: Location,
    /// The role's and the session's name, for a caller that assumed a role.
    pub session: Option<String>,
    /// Whether [`SimConfig::policy`] applies to this caller.
    pub restricted: bool,
    /// Whether the session has transitive tags, as under Pod Identity.
    pub has_session_tags: bool,
}

impl Caller {
    pub fn arn(&self) -> String {
        match &self.session {
            Some(session) => self.location.global_arn("sts", &format!("assumed-role/{session}")),
            None if self.restricted => self.location.global_arn("iam", "user/ekspool"),
            None => self.location.global_arn("iam", "user/sandbox"),
        }
    }

    fn is_allowed(&self, config: &SimConfig, permission: &str) -> bool {
        !self.restricted || config.policy.as_ref().is_none_or(|document| policy::allows_action(document, permission))
    }
}

pub struct Invocation<'a> {
    pub service: Service,
    pub action: &'a str,
    pub request: &'a Value,
    pub caller: &'a Caller,
    /// The error code with which the operation that this call starts must fail.
    pub async_failure: Option<&'a str>,
}

pub struct ActionResponse {
    pub body: Value,
    pub replay: bool,
}

/// The state that an action's handler reads and modifies.
pub struct Context<'a> {
    pub call: &'a Invocation<'a>,
    pub config: &'a SimConfig,
    pub region: &'a mut Region,
    pub roles: &'a mut Roles,
    /// Those of every region of the account. Collected only for the IAM actions that read them.
    pub instance_profiles: Vec<InstanceProfile>,
    pub view: ReadView,
}

impl Context<'_> {
    pub fn is_allowed(&self, permission: &str) -> bool {
        self.call.caller.is_allowed(self.config, permission)
    }

    /// Requires a permission that the action needs in addition to its own.
    pub fn require_permission(&self, permission: &str) -> Result<()> {
        if self.is_allowed(permission) {
            return Ok(());
        }
        Err(SimError::access_denied(self.call.service, &self.call.caller.arn(), permission))
    }
}

/// IAM is global: one set of roles for each partition and account.
#[derive(Default)]
pub struct Accounts(HashMap<(&'static str, String), Roles>);

impl Accounts {
    pub fn get_roles(&mut self, location: &Location) -> &mut Roles {
        self.0
            .entry((location.partition(), location.account.clone()))
            .or_insert_with(|| Roles::with_seed_data(location))
    }
}

pub struct AwsState {
    pub config: SimConfig,
    pub keys: AccessKeys,
    accounts: Accounts,
    regions: Regions,
}

#[derive(Default)]
struct Regions(HashMap<Location, Region>);

impl Regions {
    /// Returns the region after running its due steps. Nothing else advances a region's clock.
    fn get_current_region(&mut self, location: &Location, seed: u64, view: ReadView) -> &mut Region {
        let region = self.0.entry(location.clone()).or_insert_with(|| Region::with_seed_data(location, seed, view.now));
        eks::lifecycle::run_due_steps(region, view.now);
        region
    }

    fn list_instance_profiles(&mut self, location: &Location, view: ReadView) -> Vec<InstanceProfile> {
        let mut profiles = Vec::new();
        for region in self.0.values_mut() {
            if region.location.account == location.account && region.location.partition() == location.partition() {
                eks::lifecycle::run_due_steps(region, view.now);
                profiles.extend(instance_profiles::list_in_region(region));
            }
        }
        profiles
    }
}

impl AwsState {
    pub fn new(config: SimConfig) -> Self {
        Self { keys: AccessKeys::new(config.seed), config, accounts: Accounts::default(), regions: Regions::default() }
    }

    pub fn get_region(&mut self, location: &Location, view: ReadView) -> &mut Region {
        self.regions.get_current_region(location, self.config.seed, view)
    }

    /// Publishes a newer AMI release of every type in the default region and in every region that has been used.
    pub fn publish_amis(&mut self, view: ReadView) {
        self.get_region(&Location { account: ACCOUNT.into(), region: REGION.into() }, view);
        self.regions.0.values_mut().for_each(|region| region.images.publish());
    }

    pub fn invoke(&mut self, call: &Invocation, view: ReadView) -> Result<ActionResponse> {
        let mut response = self.dispatch_action(call, view).map_err(|error| error.with_service_code(call.service))?;
        drop_nulls(&mut response.body);
        Ok(response)
    }

    fn dispatch_action(&mut self, call: &Invocation, view: ReadView) -> Result<ActionResponse> {
        require!(call.request.is_object(), "The request must be a JSON object.");
        let location = &call.caller.location;
        let instance_profiles = match call.action {
            "DeleteRole" | "ListInstanceProfilesForRole" => self.regions.list_instance_profiles(location, view),
            _ => Vec::new(),
        };
        let region = self.regions.get_current_region(location, self.config.seed, view);
        let roles = self.accounts.get_roles(location);
        let cx = &mut Context { call, config: &self.config, region, roles, instance_profiles, view };
        if call.action != "GetCallerIdentity" {
            cx.require_permission(&format!("{}:{}", call.service.name(), call.action))?;
        }
        // IAM-8: a session with transitive tags passes them on, which is an action of its own.
        if call.action == "AssumeRole" && call.caller.has_session_tags {
            cx.require_permission("sts:TagSession")?;
        }
        let token = Token::from_request(call.service, call.action, call.request)?;
        if let Some(first) = token.as_ref().and_then(|token| cx.region.tokens.replay(token, call.request)) {
            return first.map(|body| ActionResponse { body, replay: true });
        }
        let handle = match call.service {
            Service::Eks => eks::handle_action,
            Service::Ec2 => ec2::handle_action,
            Service::AutoScaling => autoscaling::handle_action,
            Service::Iam => iam::handle_action,
            Service::Ssm => ssm::handle_action,
            Service::Sts => {
                let body = sts::handle_action(&mut self.keys, &mut self.accounts, call, view.now)?;
                return Ok(ActionResponse { body, replay: false });
            }
        };
        let body = handle(cx, call.action, call.request)?;
        if let Some(token) = token {
            cx.region.tokens.record(token, call.request, &body);
        }
        Ok(ActionResponse { body, replay: false })
    }
}

/// AWS omits unset fields.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => fields.retain(|_, field| {
            drop_nulls(field);
            !field.is_null()
        }),
        _ => {}
    }
}
