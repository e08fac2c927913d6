//! The spec of an `EKSConfig`: Cluster API Provider AWS's fields, plus `nodeType` and `nodeConfig`.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The bootstrap configuration that sets up a node and joins it to its EKS cluster.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EksConfigSpec {
    /// Set to `al2023` to have ekspool render user data for nodeadm. When unset, CAPA renders this EKSConfig.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_type: Option<NodeType>,
    /// Fields to merge into the `spec` of the nodeadm NodeConfig. They take precedence over all other fields. Requires
    /// `nodeType`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_config: Option<NodeConfigFragment>,
    /// Kubelet flags, by name without the leading dashes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet_extra_args: Option<BTreeMap<String, String>>,
    /// The container runtime. With `nodeType: al2023`, only `containerd` is supported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_runtime: Option<String>,
    /// IP address of the DNS server for pods. Defaults to an address derived from the cluster's service CIDR.
    #[serde(rename = "dnsClusterIP", skip_serializing_if = "Option::is_none")]
    pub dns_cluster_ip: Option<String>,
    /// The content of Docker's daemon.json. Not supported with `nodeType: al2023`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub docker_config_json: Option<String>,
    /// How many times bootstrap.sh retries an AWS request. Not supported with `nodeType: al2023`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = remove_format)]
    pub api_retry_attempts: Option<i64>,
    /// The source of the pause container image. Not supported with `nodeType: al2023`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_container: Option<PauseContainer>,
    /// If true (the default), the pod limit is derived from the instance type's number of IP addresses. If false, it is
    /// kubelet's default of 110.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub use_max_pods: Option<bool>,
    /// The cluster's IPv6 service CIDR. With `nodeType: al2023`, it defaults to the value that EKS reports.
    #[serde(rename = "serviceIPV6Cidr", skip_serializing_if = "Option::is_none")]
    pub service_ipv6_cidr: Option<String>,
    /// Shell commands to run before kubelet starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pre_bootstrap_commands: Option<Vec<String>>,
    /// Shell commands to run after kubelet has started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub post_bootstrap_commands: Option<Vec<String>>,
    /// A command to run instead of bootstrap.sh. Not supported with `nodeType: al2023`.
    // The misspelling is CAPA's.
    #[serde(rename = "boostrapCommandOverride", skip_serializing_if = "Option::is_none")]
    pub bootstrap_command_override: Option<String>,
    /// Files to write before any command runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Vec<File>>,
    /// Partitions and file systems to create.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_setup: Option<DiskSetup>,
    /// File systems to mount, each given as the fields of an fstab line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mounts: Option<Vec<Vec<String>>>,
    /// User accounts to create.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub users: Option<Vec<User>>,
    /// NTP client settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ntp: Option<Ntp>,
}

// Commands and files often contain credentials.
impl fmt::Debug for EksConfigSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EksConfigSpec").field("node_type", &self.node_type).finish_non_exhaustive()
    }
}

/// CAPA's schema has an integer without a format.
fn remove_format(schema: &mut Schema) {
    schema.remove("format");
}

/// The operating system that user data is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NodeType {
    Al2023,
}

/// Part of the `spec` of a nodeadm NodeConfig.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeConfigFragment(pub Map<String, Value>);

impl fmt::Debug for NodeConfigFragment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NodeConfigFragment").finish_non_exhaustive()
    }
}

impl JsonSchema for NodeConfigFragment {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "NodeConfigFragment".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

/// The registry account and tag of the pause image.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PauseContainer {
    /// The AWS account that owns the registry.
    pub account_number: String,
    /// The image's tag.
    pub version: String,
}

/// A file on the node.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct File {
    /// The absolute path of the file.
    pub path: String,
    /// The owner, as `user:group`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The file mode in octal, such as "0640".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permissions: Option<String>,
    /// The encoding of the content. The node decodes the content before writing the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<FileEncoding>,
    /// Append to the file instead of overwriting it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub append: Option<bool>,
    /// The content of the file. Cannot be set together with `contentFrom`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// A Secret that contains the content. Its value is copied into the user data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_from: Option<SecretSource>,
}

/// An encoding of a file's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileEncoding {
    Base64,
    Gzip,
    #[serde(rename = "gzip+base64")]
    GzipBase64,
}

/// A reference to a value in a Secret.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretSource {
    /// The Secret and key.
    pub secret: SecretKey,
}

/// One key of a Secret.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretKey {
    /// Name of a Secret in the EKSConfig's namespace.
    pub name: String,
    /// Key in the Secret's data.
    pub key: String,
}

/// Partitions and file systems.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiskSetup {
    /// Disks to partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<Vec<Partition>>,
    /// File systems to create.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filesystems: Option<Vec<Filesystem>>,
}

/// The partition table of one disk.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Partition {
    /// The block device, such as /dev/nvme1n1.
    pub device: String,
    /// If true, create one partition that fills the disk. If false, create no partition.
    pub layout: bool,
    /// Partition the disk even if it is already in use, destroying its data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overwrite: Option<bool>,
    /// The partition table type: `mbr` (the default) or `gpt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_type: Option<String>,
}

/// A file system to create.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Filesystem {
    /// The block device to create the file system on.
    pub device: String,
    /// The file system type, such as xfs.
    pub filesystem: String,
    /// The file system label, or `None` for no label.
    pub label: String,
    /// The partition's number, or `auto`, `any` or `none`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    /// Overwrite an existing file system, destroying its data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overwrite: Option<bool>,
    /// Additional arguments for mkfs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra_opts: Option<Vec<String>>,
}

/// A user account on the node.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct User {
    /// The login name.
    pub name: String,
    /// The GECOS field, usually the user's full name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gecos: Option<String>,
    /// Supplementary groups, separated by commas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<String>,
    /// The home directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home_dir: Option<String>,
    /// Mark the account inactive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inactive: Option<bool>,
    /// The login shell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shell: Option<String>,
    /// The password hash. Cannot be set together with `passwdFrom`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passwd: Option<String>,
    /// A Secret that contains the password hash. Its value is copied into the user data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passwd_from: Option<SecretSource>,
    /// The primary group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary_group: Option<String>,
    /// Disable password login.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock_password: Option<bool>,
    /// A sudoers rule for the account.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sudo: Option<String>,
    /// SSH public keys that are authorized for the account.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_authorized_keys: Option<Vec<String>>,
}

/// NTP client settings.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ntp {
    /// Whether cloud-init configures an NTP client.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// The NTP servers to use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub servers: Option<Vec<String>>,
}
