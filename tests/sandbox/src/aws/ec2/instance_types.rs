//! Instance types, derived from their names. The values are exact for the common families, and approximate otherwise.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use crate::aws::{
    amis::{ARM64, X86_64},
    error::{Result, SimError, require},
    fields::Fields,
};

static NAME: LazyLock<Regex> = LazyLock::new(|| {
    let family = "(a|c|d|g|gr|hpc|i|im|inf|is|m|p|r|t|trn|x|z)[1-9]([abdegnqsiz]{0,4})(?:-flex)?";
    let size = "(nano|micro|small|medium|large|metal|(2|3|4|6|8|9|10|12|16|18|24|32|48|96)?xlarge)";
    Regex::new(&format!(r"^{family}\.{size}$")).expect("the pattern is valid")
});

pub struct InstanceType {
    pub architecture: &'static str,
    pub vcpus: u32,
    pub memory_mib: u32,
    pub gpus: u32,
    /// The maximum number of EFA interfaces, each of which needs its own network card.
    pub efa_count: u32,
    /// Network interfaces, and IPv4 addresses on each.
    network: (u32, u32),
}

impl InstanceType {
    pub fn parse(name: &str) -> Option<Self> {
        let parts = NAME.captures(name)?;
        let (series, options, size) = (&parts[1], &parts[2], &parts[3]);
        let burstable = series == "t";
        // Sizes are in eighths of a vCPU, because burstable types have at least two vCPUs whatever their memory.
        let (eighths, network) = match size {
            "nano" if burstable => (1, (2, 2)),
            "micro" if burstable => (2, (2, 2)),
            "small" if burstable => (4, (3, 4)),
            "nano" | "micro" | "small" => return None,
            "medium" => (8, if burstable { (3, 6) } else { (2, 4) }),
            "large" => (16, if burstable { (3, 12) } else { (3, 10) }),
            "metal" => (768, (15, 50)),
            _ => match parts.get(4).map_or(Some(1), |multiple| multiple.as_str().parse().ok())? {
                multiple @ ..=3 => (32 * multiple, (4, 15)),
                multiple @ ..=12 => (32 * multiple, (8, 30)),
                multiple => (32 * multiple, (15, 50)),
            },
        };
        let gib_per_vcpu = match series {
            "a" | "c" | "hpc" => 2,
            "r" | "i" | "z" | "p" | "gr" => 8,
            "x" => 16,
            _ => 4,
        };
        let gpus = match (series, size) {
            ("p", _) | ("g", "48xlarge" | "metal") => 8,
            ("g", "12xlarge" | "24xlarge") => 4,
            ("g" | "gr", _) => 1,
            _ => 0,
        };
        let efa_count = match (series, size) {
            ("p", "48xlarge") => 32,
            ("p", "24xlarge") => 4,
            _ => u32::from(series == "hpc" || eighths >= 32 * 8),
        };
        Some(Self {
            efa_count,
            architecture: if series == "a" || options.starts_with('g') { ARM64 } else { X86_64 },
            vcpus: (eighths / 8).max(if burstable { 2 } else { 1 }),
            memory_mib: eighths * gib_per_vcpu * 128,
            gpus,
            network,
        })
    }

    pub fn get_network_card_count(&self) -> u32 {
        self.efa_count.max(1)
    }

    /// The kubelet's `maxPods` in a managed node group: the VPC CNI's address limit, capped at 110 below 30 vCPUs.
    pub fn get_max_pods(&self) -> u32 {
        let (interfaces, addresses) = self.network;
        (interfaces * (addresses - 1) + 2).min(if self.vcpus < 30 { 110 } else { 250 })
    }

    fn describe(&self, name: &str) -> Value {
        let (interfaces, addresses) = self.network;
        let manufacturer = if name.starts_with("g4ad.") { "AMD" } else { "NVIDIA" };
        let has_neuron_device = name.starts_with("inf") || name.starts_with("trn");
        let gpus = json!({"Gpus": [{"Manufacturer": manufacturer, "Count": self.gpus}]});
        json!({
            "InstanceType": name,
            "CurrentGeneration": true,
            "SupportedUsageClasses": ["on-demand", "spot"],
            "ProcessorInfo": {"SupportedArchitectures": [self.architecture]},
            "VCpuInfo": {"DefaultVCpus": self.vcpus},
            "MemoryInfo": {"SizeInMiB": self.memory_mib},
            "GpuInfo": (self.gpus > 0).then_some(gpus),
            "NeuronInfo": has_neuron_device.then(|| json!({"NeuronDevices": [{"Count": 1}]})),
            "NetworkInfo": {
                "MaximumNetworkInterfaces": interfaces,
                "MaximumNetworkCards": self.get_network_card_count(),
                "EfaSupported": self.efa_count > 0,
                "EfaInfo": (self.efa_count > 0).then(|| json!({"MaximumEfaInterfaces": self.efa_count})),
                "DefaultNetworkCardIndex": 0,
                "NetworkCards": [{"NetworkCardIndex": 0, "MaximumNetworkInterfaces": interfaces}],
                "Ipv4AddressesPerInterface": addresses,
                "Ipv6AddressesPerInterface": addresses,
                "Ipv6Supported": true,
            },
        })
    }
}

pub fn parse_all(names: &[&str]) -> Result<Vec<InstanceType>> {
    let unknown: Vec<_> = names.iter().copied().filter(|name| InstanceType::parse(name).is_none()).collect();
    require!(unknown.is_empty(), "The following supplied instance types do not exist: [{}]", unknown.join(", "));
    Ok(names.iter().copied().filter_map(InstanceType::parse).collect())
}

pub fn describe(request: &Value) -> Result {
    let names = request.get_strings("InstanceTypes");
    require!((1..=100).contains(&names.len()), "The simulator describes 1 to 100 instance types, by name.");
    let types = parse_all(&names).map_err(|error| SimError::new(400, "InvalidInstanceType", error.message))?;
    Ok(json!({"InstanceTypes": types.iter().zip(names).map(|(found, name)| found.describe(name)).collect::<Value>()}))
}
