//! AMIs: their families, architectures and SSM parameters.

use crate::{
    api::{launch_template::LookupType, pool::AmiType, version::KubernetesVersion},
    userdata::Family,
};
use jiff::{ToSpan, civil::Date};
use regex::Regex;
use serde::Serialize;
use std::sync::LazyLock;
use strum::VariantArray;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, strum::Display, strum::EnumString)]
pub enum Architecture {
    #[strum(serialize = "x86_64")]
    X86,
    #[strum(serialize = "arm64")]
    Arm,
}

/// A device whose driver is only in one variant of the EKS-optimized AMIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Accelerator {
    #[strum(serialize = "NVIDIA")]
    Nvidia,
    /// Inferentia and Trainium.
    Neuron,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub id: String,
    pub name: String,
    pub architecture: Option<Architecture>,
    /// Published by AWS itself.
    pub from_amazon: bool,
    pub windows: bool,
    /// ISO 8601, so it sorts.
    pub created: String,
    pub root_device: Option<String>,
    /// The default size of the root volume in GiB, which may exceed the size of its snapshot.
    pub root_size: Option<i32>,
    /// The device names of all EBS volumes, including the root volume.
    pub ebs_devices: Vec<String>,
}

impl Image {
    /// Inferred from the name, part of which a copy or a Packer build usually keeps.
    pub fn family(&self) -> Option<Family> {
        let name = self.name.to_lowercase();
        let contains_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        if self.windows {
            Some(Family::Windows)
        } else if contains_any(&["bottlerocket"]) {
            Some(Family::Bottlerocket)
        } else if contains_any(&["al2023", "amazon-linux-2023"]) {
            Some(Family::Al2023)
        } else {
            contains_any(&["amazon-eks-node-1", "amazon-eks-arm64-node-1", "amazon-eks-gpu-node-1"])
                .then_some(Family::Al2)
        }
    }

    /// An image as EKS publishes it, whose behaviour is therefore known.
    pub fn is_published_by_eks(&self) -> bool {
        let prefixes = ["amazon-eks-", "bottlerocket-aws-k8s-", "Windows_Server-"];
        self.from_amazon && prefixes.iter().any(|prefix| self.name.starts_with(prefix))
    }

    pub fn kubernetes_version(&self) -> Option<KubernetesVersion> {
        static VERSION: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"-v?(1\.[0-9]{2})(?:[-.]|$)").ok());
        VERSION.as_ref()?.captures(&self.name)?.get(1)?.as_str().parse().ok()
    }
}

/// CAPA's image lookup: the newest image of an owner whose name matches.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct ImageSearch {
    pub owner: String,
    pub name: String,
    pub architecture: Architecture,
}

impl AmiType {
    fn name(self) -> &'static str {
        self.into()
    }

    pub fn find_standard(family: Family, architecture: Architecture) -> Option<Self> {
        Self::VARIANTS
            .iter()
            .copied()
            .find(|ami_type| ami_type.family() == Some(family) && ami_type.architecture() == Some(architecture))
    }

    pub fn from_lookup_type(lookup: LookupType, architecture: Architecture) -> Option<Self> {
        match (lookup, architecture) {
            (LookupType::AmazonLinux, _) => Self::find_standard(Family::Al2, architecture),
            (LookupType::AmazonLinux2023, _) => Self::find_standard(Family::Al2023, architecture),
            (LookupType::AmazonLinuxGpu, Architecture::X86) => Some(Self::Al2X86Gpu),
            (LookupType::AmazonLinuxGpu, Architecture::Arm) => None,
            (LookupType::AmazonLinux2023Gpu, Architecture::X86) => Some(Self::Al2023X86Nvidia),
            (LookupType::AmazonLinux2023Gpu, Architecture::Arm) => Some(Self::Al2023ArmNvidia),
        }
    }

    /// The type, unless it is the default of CAPA's CRD, which is indistinguishable from a user's choice.
    pub fn unless_capa_default(self) -> Option<Self> {
        (self != Self::Al2X86).then_some(self)
    }

    pub fn family(self) -> Option<Family> {
        match self.name().split('_').next()? {
            "AL2" => Some(Family::Al2),
            "AL2023" => Some(Family::Al2023),
            "BOTTLEROCKET" => Some(Family::Bottlerocket),
            "WINDOWS" => Some(Family::Windows),
            _ => None,
        }
    }

    pub fn architecture(self) -> Option<Architecture> {
        self.family().map(|_| if self.name().contains("ARM_64") { Architecture::Arm } else { Architecture::X86 })
    }

    /// The SSM parameter with the ID of the recommended image (SSM-1 to SSM-4: each family has its own path).
    pub fn format_image_parameter(self, kubernetes: KubernetesVersion) -> Option<String> {
        Some(format!("{}/image_id", self.format_parameter_prefix(kubernetes)?))
    }

    /// The SSM parameter with the recommended release. [`Self::parse_release_parameter`] reads its value.
    pub fn format_release_parameter(self, kubernetes: KubernetesVersion) -> Option<String> {
        let leaf = match self.family()? {
            Family::Al2 | Family::Al2023 => "release_version",
            Family::Bottlerocket => "image_version",
            Family::Windows => return self.format_parameter_prefix(kubernetes),
        };
        Some(format!("{}/{leaf}", self.format_parameter_prefix(kubernetes)?))
    }

    /// SSM-6: a Windows release has no parameter of its own. It is a field of the JSON in the parent parameter.
    pub fn parse_release_parameter(self, value: &str) -> Option<String> {
        if self.family() != Some(Family::Windows) {
            return Some(value.to_owned());
        }
        Some(serde_json::from_str::<serde_json::Value>(value).ok()?["release_version"].as_str()?.to_owned())
    }

    fn format_parameter_prefix(self, kubernetes: KubernetesVersion) -> Option<String> {
        let (name, architecture) = (self.name(), self.architecture()?);
        let format_suffix =
            |part: &str| if name.contains(part) { format!("-{}", part.to_lowercase()) } else { String::new() };
        let eks_prefix = format!("/aws/service/eks/optimized-ami/{kubernetes}");
        Some(match self.family()? {
            Family::Al2 if architecture == Architecture::Arm => {
                format!("{eks_prefix}/amazon-linux-2-arm64/recommended")
            }
            Family::Al2 => format!("{eks_prefix}/amazon-linux-2{}/recommended", format_suffix("GPU")),
            Family::Al2023 => {
                format!(
                    "{eks_prefix}/amazon-linux-2023/{architecture}/{}/recommended",
                    name.rsplit('_').next()?.to_lowercase()
                )
            }
            Family::Bottlerocket => {
                let variant = format!("aws-k8s-{kubernetes}{}{}", format_suffix("NVIDIA"), format_suffix("FIPS"));
                format!("/aws/service/bottlerocket/{variant}/{architecture}/latest")
            }
            Family::Windows => {
                let (edition, year) = (if name.contains("CORE") { "Core" } else { "Full" }, name.split('_').nth(2)?);
                format!(
                    "/aws/service/ami-windows-latest/Windows_Server-{year}-English-{edition}-EKS_Optimized-{kubernetes}"
                )
            }
        })
    }
}

/// Whether `candidate` is a later release than `running`. The recommended release can move backwards (SSM-5).
pub fn is_newer_release(family: Family, candidate: &str, running: &str) -> bool {
    let parse_numbers = |release: &str| -> Vec<u64> {
        // Bottlerocket's suffix is a commit, not a date.
        let ordered =
            if family == Family::Bottlerocket { release.split('-').next().unwrap_or(release) } else { release };
        ordered.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
    };
    parse_numbers(candidate) > parse_numbers(running)
}

/// AMI-12: AWS makes a Windows AMI private four months after its release. `name` is the release version or the image's
/// name, both of which end in a date such as `-2026.09.15`.
pub fn find_windows_expiry(name: &str) -> Option<Date> {
    let (_, release_date) = name.rsplit_once('-')?;
    Date::strptime("%Y.%m.%d", release_date).ok()?.checked_add(4.months()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_follow_family_and_architecture() {
        for (ami_type, path) in [
            (AmiType::Al2023ArmNvidia, "eks/optimized-ami/1.32/amazon-linux-2023/arm64/nvidia/recommended"),
            (AmiType::Al2X86Gpu, "eks/optimized-ami/1.32/amazon-linux-2-gpu/recommended"),
            (AmiType::Al2Arm, "eks/optimized-ami/1.32/amazon-linux-2-arm64/recommended"),
            (AmiType::BottlerocketX86NvidiaFips, "bottlerocket/aws-k8s-1.32-nvidia-fips/x86_64/latest"),
            (AmiType::WindowsFull2022, "ami-windows-latest/Windows_Server-2022-English-Full-EKS_Optimized-1.32"),
        ] {
            assert_eq!(
                ami_type.format_image_parameter(KubernetesVersion(32)),
                Some(format!("/aws/service/{path}/image_id"))
            );
        }
        assert_eq!(AmiType::Custom.format_image_parameter(KubernetesVersion(32)), None);
    }

    #[test]
    fn only_a_windows_release_has_an_expiry() {
        for (name, expected) in [
            ("1.34-2026.10.31", Some("2027-02-28")),
            ("Windows_Server-2022-English-Core-EKS_Optimized-1.34-2026.09.15", Some("2027-01-15")),
            ("1.34.2-20260101", None),
            ("1.50.0-ca9b9399", None),
        ] {
            assert_eq!(find_windows_expiry(name).map(|date| date.to_string()).as_deref(), expected, "{name}");
        }
    }

    #[test]
    fn releases_are_ordered_by_number() {
        for (family, candidate, running, expected) in [
            (Family::Al2023, "1.34.10-20260101", "1.34.9-20251201", true),
            (Family::Al2023, "1.34.2-20251201", "1.34.2-20260101", false),
            (Family::Windows, "1.34-2026.10.01", "1.34-2026.09.15", true),
            (Family::Bottlerocket, "1.51.0-00000001", "1.50.0-ca9b9399", true),
            (Family::Bottlerocket, "1.50.0-99999999", "1.50.0-ca9b9399", false),
        ] {
            assert_eq!(is_newer_release(family, candidate, running), expected, "{candidate} {running}");
        }
    }
}
