//! Checks the operator's guarantees under injected faults, through the real process.

mod deletion_orders;
mod interruptions;
mod outages;
mod random;

use crate::{byo, environment::TestEnvironment};
use sandbox::aws::DEMO_TEMPLATE;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug)]
enum TemplateMode {
    NoTemplate,
    Byo,
    Managed,
}

impl TemplateMode {
    const ALL: [Self; 3] = [Self::NoTemplate, Self::Byo, Self::Managed];

    fn build_spec(self) -> Value {
        match self {
            Self::NoTemplate => json!({}),
            Self::Byo => byo::build_byo_template_spec(DEMO_TEMPLATE, 3),
            Self::Managed => json!({"awsLaunchTemplate": {"instanceType": "m5.large"}}),
        }
    }

    /// Returns a spec patch that causes a rollout. Consecutive values of `rollout_index` give different targets.
    fn build_rollout_edit(self, env: &TestEnvironment, rollout_index: usize) -> Value {
        match self {
            Self::NoTemplate => {
                env.aws.get_default_scope().publish_amis();
                json!({"amiVersion": env.get_recommended_ami_parameter("1.34/amazon-linux-2023/x86_64/standard", "release_version")})
            }
            Self::Byo => byo::build_byo_template_spec(DEMO_TEMPLATE, [4, 2, 3][rollout_index % 3]),
            Self::Managed => json!({"awsLaunchTemplate": {"rootVolume": {"size": 30 + rollout_index}}}),
        }
    }
}

fn list_template_names(env: &TestEnvironment) -> Vec<String> {
    let response = env.call_aws_out_of_band("ec2", "DescribeLaunchTemplates", json!({}));
    let templates = response["LaunchTemplates"].as_array().unwrap().iter();
    let mut names: Vec<_> =
        templates.map(|template| template["LaunchTemplateName"].as_str().unwrap().to_owned()).collect();
    names.sort();
    names
}
