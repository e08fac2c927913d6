//! A Kubernetes minor version, which is the precision that EKS accepts.

use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct KubernetesVersion(pub u16);

/// AMI-8: EKS publishes no AL2 image for a later version.
pub const LAST_WITH_AL2: KubernetesVersion = KubernetesVersion(32);

impl FromStr for KubernetesVersion {
    type Err = String;

    /// Accepts `1.34`, `v1.34.6` and `1.34.2-20260101`.
    fn from_str(text: &str) -> Result<Self, String> {
        let minor = text
            .strip_prefix('v')
            .unwrap_or(text)
            .strip_prefix("1.")
            .and_then(|rest| rest.split(['.', '-', '+']).next());
        minor
            .and_then(|minor| minor.parse().ok())
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a Kubernetes version such as \"1.34\""))
    }
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.0)
    }
}

impl TryFrom<String> for KubernetesVersion {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<KubernetesVersion> for String {
    fn from(version: KubernetesVersion) -> Self {
        version.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::KubernetesVersion;

    #[test]
    fn parses_only_the_supported_formats() {
        for text in ["1.34", "v1.34", "1.34.6", "v1.34.0-eks-1", "1.34.2-20260101"] {
            assert_eq!(text.parse(), Ok(KubernetesVersion(34)), "{text}");
        }
        for text in ["", "34", "2.1", "1.", "1.x", "latest", "1.999999"] {
            assert!(text.parse::<KubernetesVersion>().is_err(), "{text}");
        }
    }
}
