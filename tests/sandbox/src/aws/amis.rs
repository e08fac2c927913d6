//! AMI types, their published images, and the SSM parameters that point at the newest.

use std::{
    collections::{BTreeMap, HashMap},
    ops::RangeInclusive,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::json;

use super::ids::{generate_ec2_id, seed_rng};

pub const X86_64: &str = "x86_64";
pub const ARM64: &str = "arm64";

const PUBLISHED_MINORS: RangeInclusive<u32> = 30..=35;
/// 2026-09-01
const FIRST_RELEASE: Timestamp = Timestamp::constant(1_788_220_800, 0);
const RELEASE_INTERVAL: Duration = Duration::from_secs(14 * 24 * 3600);

/// AMI-10: the AMI types that EKS accepts, except `CUSTOM`.
const AMI_TYPES: &str = "AL2_x86_64 AL2_x86_64_GPU AL2_ARM_64 AL2023_x86_64_STANDARD AL2023_x86_64_NEURON \
    AL2023_x86_64_NVIDIA AL2023_ARM_64_STANDARD AL2023_ARM_64_NVIDIA BOTTLEROCKET_x86_64 BOTTLEROCKET_x86_64_FIPS \
    BOTTLEROCKET_x86_64_NVIDIA BOTTLEROCKET_x86_64_NVIDIA_FIPS BOTTLEROCKET_ARM_64 BOTTLEROCKET_ARM_64_FIPS \
    BOTTLEROCKET_ARM_64_NVIDIA BOTTLEROCKET_ARM_64_NVIDIA_FIPS WINDOWS_CORE_2019_x86_64 WINDOWS_FULL_2019_x86_64 \
    WINDOWS_CORE_2022_x86_64 WINDOWS_FULL_2022_x86_64 WINDOWS_CORE_2025_x86_64 WINDOWS_FULL_2025_x86_64";

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Al2,
    Al2023,
    Bottlerocket,
    Windows,
}

#[derive(Clone, Copy, PartialEq)]
pub struct AmiType {
    pub name: &'static str,
    pub family: Family,
}

impl AmiType {
    fn all() -> impl Iterator<Item = Self> {
        AMI_TYPES.split(' ').map(|name| {
            let family = match name.split('_').next() {
                Some("AL2") => Family::Al2,
                Some("AL2023") => Family::Al2023,
                Some("BOTTLEROCKET") => Family::Bottlerocket,
                _ => Family::Windows,
            };
            Self { name, family }
        })
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::all().find(|known| known.name == name)
    }

    pub fn architecture(self) -> &'static str {
        if self.name.contains("ARM_64") { ARM64 } else { X86_64 }
    }

    /// AMI-8, SSM-4: AL2 has no images after Kubernetes 1.32, and Windows Server 2025 has none before 1.35.
    pub fn supports(self, minor: u32) -> bool {
        match self.family {
            Family::Al2 => minor <= 32,
            Family::Windows => minor >= 35 || !self.name.contains("2025"),
            Family::Al2023 | Family::Bottlerocket => true,
        }
    }

    /// The suffix after the architecture in the name, such as `-nvidia-fips`.
    fn variant(self) -> String {
        self.name.split_once("_64").map_or("", |(_, rest)| rest).to_lowercase().replace('_', "-")
    }

    /// AMI-11: each family has its own release version format.
    fn release_version(self, version: &str, release: u32) -> String {
        let date = get_release_date(release);
        match self.family {
            Family::Al2 | Family::Al2023 => format!("{version}.{}-{}", release + 1, date.strftime("%Y%m%d")),
            Family::Bottlerocket => format!("1.{}.0-{:08x}", 60 + release, seed_rng(release).u32(..)),
            Family::Windows => format!("{version}-{}", date.strftime("%Y.%m.%d")),
        }
    }

    /// The image's name and owner, and the path prefix of its public SSM parameters (SSM-1 to SSM-4).
    fn get_publication(self, version: &str, release: u32) -> (String, &'static str, String) {
        let (architecture, variant) = (self.architecture(), self.variant());
        let (day, release_version) =
            (get_release_date(release).strftime("%Y%m%d"), self.release_version(version, release));
        let amazon_linux = |name: String, path_prefix: String| {
            let path_prefix = format!("/aws/service/eks/optimized-ami/{version}/{path_prefix}/recommended");
            (format!("amazon-eks{name}-{version}-v{day}"), "602401143452", path_prefix)
        };
        match self.family {
            Family::Al2 => {
                let kind = if architecture == ARM64 { "-arm64" } else { &variant };
                amazon_linux(format!("{kind}-node"), format!("amazon-linux-2{kind}"))
            }
            Family::Al2023 => amazon_linux(
                format!("-node-al2023-{architecture}{variant}"),
                format!("amazon-linux-2023/{architecture}{}", variant.replace('-', "/")),
            ),
            Family::Bottlerocket => {
                let flavor = format!("aws-k8s-{version}{variant}");
                let machine = if architecture == ARM64 { "aarch64" } else { X86_64 };
                let path_prefix = format!("/aws/service/bottlerocket/{flavor}/{architecture}/latest");
                (format!("bottlerocket-{flavor}-{machine}-v{release_version}"), "092701018921", path_prefix)
            }
            Family::Windows => {
                let edition = if self.name.contains("CORE") { "Core" } else { "Full" };
                let year = self.name.split('_').nth(2).unwrap_or_default();
                let product = format!("Windows_Server-{year}-English-{edition}-EKS_Optimized");
                let path_prefix = format!("/aws/service/ami-windows-latest/{product}-{version}");
                (format!("{product}-{release_version}"), "801119661308", path_prefix)
            }
        }
    }
}

fn get_release_date(release: u32) -> Timestamp {
    FIRST_RELEASE + RELEASE_INTERVAL * release
}

pub struct Image {
    pub id: String,
    pub name: String,
    pub description: Option<String>,
    pub architecture: String,
    pub owner: String,
    pub from_amazon: bool,
    pub created: Timestamp,
}

impl Image {
    pub fn custom(id: &str, name: &str, architecture: &str, owner: &str, created: Timestamp) -> Self {
        let [id, name, architecture, owner] = [id, name, architecture, owner].map(String::from);
        Self { id, name, description: None, architecture, owner, from_amazon: false, created }
    }

    pub fn family(&self) -> Option<Family> {
        let name = self.name.to_lowercase();
        let markers = [
            ("al2023", Family::Al2023),
            ("bottlerocket", Family::Bottlerocket),
            ("windows", Family::Windows),
            ("amazon-eks-", Family::Al2),
        ];
        markers.into_iter().find(|(marker, _)| name.contains(marker)).map(|(_, family)| family)
    }
}

pub struct ImageCatalog {
    region: String,
    releases: u32,
    pub by_id: BTreeMap<String, Image>,
    parameters: HashMap<String, String>,
}

impl ImageCatalog {
    pub fn with_seed_data(region: &str) -> Self {
        let mut catalog =
            Self { region: region.into(), releases: 0, by_id: BTreeMap::new(), parameters: HashMap::new() };
        catalog.publish();
        catalog.publish();
        catalog
    }

    pub fn add(&mut self, image: Image) {
        self.by_id.insert(image.id.clone(), image);
    }

    pub fn publish(&mut self) {
        for minor in PUBLISHED_MINORS {
            for ami_type in AmiType::all().filter(|ami_type| ami_type.supports(minor)) {
                self.publish_image(ami_type, &format!("1.{minor}"));
            }
        }
        self.releases += 1;
    }

    fn publish_image(&mut self, ami_type: AmiType, version: &str) {
        let (name, owner, path_prefix) = ami_type.get_publication(version, self.releases);
        let release_version = ami_type.release_version(version, self.releases);
        let id = self.image_id(ami_type, version, &release_version);
        let kubelet = format!("(k8s: {version}.{}, containerd: 2.*)", self.releases + 1);
        let (description, release_parameter) = match ami_type.family {
            Family::Al2 => {
                (format!("EKS Kubernetes Worker AMI with AmazonLinux2 image, {kubelet}"), Some("release_version"))
            }
            Family::Al2023 => (
                format!("EKS-optimized Kubernetes node based on Amazon Linux 2023, {kubelet}"),
                Some("release_version"),
            ),
            Family::Bottlerocket => (name.clone(), Some("image_version")),
            Family::Windows => (format!("Microsoft Windows Server optimized for EKS and Kubernetes {version}"), None),
        };
        self.parameters.insert(format!("{path_prefix}/image_id"), id.clone());
        if ami_type.family == Family::Windows {
            // SSM-6: the release is only in the parent parameter's JSON.
            let value = json!({"image_id": id, "image_name": name, "release_version": release_version});
            self.parameters.insert(path_prefix.clone(), value.to_string());
        }
        self.parameters.extend(release_parameter.map(|leaf| (format!("{path_prefix}/{leaf}"), release_version)));
        let image = Image::custom(&id, &name, ami_type.architecture(), owner, get_release_date(self.releases));
        self.add(Image { description: Some(description), from_amazon: true, ..image });
    }

    pub fn image_id(&self, ami_type: AmiType, version: &str, release_version: &str) -> String {
        generate_ec2_id("ami", &mut seed_rng((&self.region, ami_type.name, version, release_version)))
    }

    pub fn get_newest_release(&self, ami_type: AmiType, version: &str) -> String {
        ami_type.release_version(version, self.releases - 1)
    }

    pub fn release_count(&self) -> u32 {
        self.releases
    }

    pub fn get_parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }
}
