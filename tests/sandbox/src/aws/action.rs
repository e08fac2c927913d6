//! The simulated services, and the classification of actions by name.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    Eks,
    Ec2,
    AutoScaling,
    Iam,
    Sts,
    Ssm,
}

impl Service {
    /// The name in a credential scope and in an IAM action.
    pub fn name(self) -> &'static str {
        match self {
            Self::Eks => "eks",
            Self::Ec2 => "ec2",
            Self::AutoScaling => "autoscaling",
            Self::Iam => "iam",
            Self::Sts => "sts",
            Self::Ssm => "ssm",
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        [Self::Eks, Self::Ec2, Self::AutoScaling, Self::Iam, Self::Sts, Self::Ssm]
            .into_iter()
            .find(|service| service.name() == name)
    }
}

pub fn is_mutating(action: &str) -> bool {
    !["Describe", "List", "Get", "AssumeRole"].iter().any(|verb| action.starts_with(verb))
}

/// Whether the action starts an operation that can fail after the call was accepted.
pub fn can_fail_async(action: &str) -> bool {
    is_mutating(action) && action.contains("Nodegroup")
}
