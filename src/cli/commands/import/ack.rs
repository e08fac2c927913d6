//! Converts `Nodegroup` manifests of AWS Controllers for Kubernetes (ACK). Every field is converted or reported.

use super::{
    ImportedPool, OPERATOR_TAG_PREFIX, SkipReason,
    ack_schema::{self, NodegroupSpec, Reference},
};
use crate::{
    api::{
        launch_template::LaunchTemplateSpec,
        pool::{PoolSpec, RemoteAccess, RolloutSpec},
    },
    cli::{
        aws_session::{AwsArgs, AwsSession, fetch_observed, parse_region},
        manifest::{Document, check::format_missing_quotes},
        object_name::{NAMESPACE_SYNTAX, OBJECT_NAME_SYNTAX, is_valid_namespace, is_valid_object_name},
        output,
    },
    util::text::join_items,
};
use anyhow::{Context, anyhow, ensure};
use std::{
    collections::{BTreeSet, HashMap},
    str::FromStr,
};
use tokio::sync::OnceCell;

const API_GROUP_SUFFIX: &str = ".services.k8s.aws/";
const NODEGROUP_KIND: &str = "Nodegroup";
const REGION_ANNOTATION: &str = "services.k8s.aws/region";
const DELETION_POLICY_ANNOTATION: &str = "services.k8s.aws/deletion-policy";
const SIZE_MANAGED_BY_ANNOTATION: &str = "eks.services.k8s.aws/desired-size-managed-by";
const FORCE_UPDATE_ANNOTATION: &str = "eks.services.k8s.aws/force-update-version";

/// A kind that a Nodegroup can reference, and the field that contains its AWS name or ID.
#[derive(Clone, Copy)]
struct ReferencedKind {
    kind: &'static str,
    section: &'static str,
    field: &'static str,
}

const CLUSTER: ReferencedKind = ReferencedKind { kind: "Cluster", section: "spec", field: "name" };
const ROLE: ReferencedKind = ReferencedKind { kind: "Role", section: "spec", field: "name" };
const SUBNET: ReferencedKind = ReferencedKind { kind: "Subnet", section: "status", field: "subnetID" };
const SECURITY_GROUP: ReferencedKind = ReferencedKind { kind: "SecurityGroup", section: "status", field: "id" };

/// The ACK objects in the files, by kind, namespace and name.
type DocumentIndex<'a> = HashMap<(&'a str, Option<&'a str>, &'a str), &'a Document>;

pub async fn import_manifests(
    documents: &[Document],
    default_cluster: Option<&str>,
    aws_args: &AwsArgs,
) -> anyhow::Result<Vec<ImportedPool>> {
    let documents: Vec<_> =
        documents.iter().filter(|document| document.api_version().contains(API_GROUP_SUFFIX)).collect();
    for document in &documents {
        // Skipping it like another kind would omit a node group, and still succeed.
        let kind = document.kind();
        let is_miscapitalized = kind != NODEGROUP_KIND && kind.eq_ignore_ascii_case(NODEGROUP_KIND);
        let location = document.locate_field("kind");
        ensure!(!is_miscapitalized, "{location}: kind: {kind} has the wrong capitalization: use {NODEGROUP_KIND}");
    }
    warn_about_skipped_kinds(&documents);
    let index: DocumentIndex = documents
        .iter()
        .map(|&document| ((document.kind(), document.namespace(), document.name()), document))
        .collect();
    let aws = OnceCell::new();
    let mut pools = Vec::new();
    for document in documents.into_iter().filter(|document| document.kind() == NODEGROUP_KIND) {
        let (name, location) = (document.name(), document.locate_field("metadata.name"));
        ensure!(!name.is_empty(), "{location}: metadata.name: is required");
        ensure!(is_valid_object_name(name), "{location}: metadata.name: {name:?} {OBJECT_NAME_SYNTAX}");
        if let Some(namespace) = document.namespace() {
            let location = document.locate_field("metadata.namespace");
            ensure!(is_valid_namespace(namespace), "{location}: metadata.namespace: {namespace:?} {NAMESPACE_SYNTAX}");
        }
        let mut converter = Converter { document, index: &index, aws_args, aws: &aws, warnings: Vec::new() };
        let ack_spec = converter.parse_spec()?;
        let spec = converter.convert_spec(ack_spec, default_cluster).await;
        pools.push(ImportedPool {
            source: format!("{NODEGROUP_KIND} {name}"),
            name: name.to_owned(),
            namespace: document.namespace().map(str::to_owned),
            spec,
            warnings: converter.warnings,
        });
    }
    ensure!(!pools.is_empty(), "the files contain no Nodegroup of API group eks.services.k8s.aws");
    Ok(pools)
}

fn warn_about_skipped_kinds(documents: &[&Document]) {
    let used_kinds = [NODEGROUP_KIND, CLUSTER.kind, ROLE.kind, SUBNET.kind, SECURITY_GROUP.kind];
    let skipped_kinds: BTreeSet<_> =
        documents.iter().map(|document| document.kind()).filter(|kind| !used_kinds.contains(kind)).collect();
    if !skipped_kinds.is_empty() {
        output::print_warning(format_args!("these ACK kinds are skipped: {}", join_items(skipped_kinds, ", ")));
    }
}

/// Converts one Nodegroup.
struct Converter<'a> {
    document: &'a Document,
    index: &'a DocumentIndex<'a>,
    aws_args: &'a AwsArgs,
    /// Opened only to look up a launch template by name.
    aws: &'a OnceCell<AwsSession>,
    warnings: Vec<String>,
}

impl<'a> Converter<'a> {
    fn parse_spec(&mut self) -> anyhow::Result<NodegroupSpec> {
        let document = self.document;
        let mut report_unknown_field = |path: serde_ignored::Path| {
            // serde_ignored marks each `Option` in the path with `?`.
            self.warn_omitted(&path.to_string().replace(".?", ""), "it is not a known field");
        };
        let deserializer = serde_ignored::Deserializer::new(&document.value["spec"], &mut report_unknown_field);
        serde_path_to_error::deserialize(deserializer).map_err(|error| {
            let field = format!("spec.{}", error.path()).trim_end_matches('.').to_owned();
            // serde's errors have no kind, so the type that was expected is available only as text.
            let mut message = error.inner().to_string().replace("expected i32", "expected an integer, without quotes");
            if message.ends_with("expected a string")
                && let Some(missing_quotes) = format_missing_quotes(document, &field)
            {
                message = missing_quotes;
            }
            anyhow!("{}: {field}: {message}", document.locate_field(&field))
        })
    }

    fn get_annotation(&self, name: &str) -> Option<&'a str> {
        self.document.value["metadata"]["annotations"][name].as_str()
    }

    fn warn_omitted(&mut self, field: &str, cause: &str) {
        self.warnings.push(format!("spec.{field}: omitted, because {cause}"));
    }

    async fn convert_spec(
        &mut self,
        mut ack: NodegroupSpec,
        default_cluster: Option<&str>,
    ) -> Result<PoolSpec, SkipReason> {
        let cluster = self.find_cluster_name(&ack).or(default_cluster.map(str::to_owned));
        let cluster = cluster
            .ok_or("spec.clusterRef: the referenced Cluster is not in the files: add its manifest, or set --cluster")?;
        let region = self.find_region();
        let role_name = self.find_role_name(&ack);
        self.remove_unconvertible_values(&mut ack);
        if !ack.tags.is_empty() {
            self.warnings.push("spec.tags: becomes additionalTags, which also tags the Auto Scaling group".into());
        }
        if self.get_annotation(DELETION_POLICY_ANNOTATION) != Some("retain") {
            self.warnings.push(format!(
                "add the annotation {DELETION_POLICY_ANNOTATION}=retain before deleting this object, or ACK deletes the \
                 node group"
            ));
        }
        let aws_launch_template = match ack.launch_template {
            Some(template) => Some(Box::new(self.convert_launch_template(template, region.as_deref()).await?)),
            None => None,
        };
        let subnet_ids = self.resolve_references("subnetRefs", ack.subnets, &ack.subnet_refs, SUBNET);
        let forces_update = self.get_annotation(FORCE_UPDATE_ANNOTATION) == Some("true");
        Ok(PoolSpec {
            eks_cluster_name: Some(cluster),
            eks_nodegroup_name: Some(ack.name.ok_or("spec.name: is required")?),
            version: ack.version,
            ami_version: ack.release_version,
            ami_type: parse_enum("amiType", ack.ami_type)?,
            capacity_type: parse_enum("capacityType", ack.capacity_type)?,
            aws_launch_template,
            region,
            instance_types: ack.instance_types,
            disk_size: ack.disk_size,
            scaling: ack.scaling_config,
            subnet_ids: subnet_ids.unwrap_or_default(),
            remote_access: ack.remote_access.map(|remote_access| self.convert_remote_access(remote_access)),
            labels: ack.labels,
            taints: ack.taints.into_iter().map(Into::into).collect(),
            additional_tags: ack.tags,
            update_config: ack.update_config,
            rollout: forces_update.then(|| RolloutSpec { force: Some(true), ..RolloutSpec::default() }),
            role_name,
            ..PoolSpec::default()
        })
    }

    fn remove_unconvertible_values(&mut self, ack: &mut NodegroupSpec) {
        if self.get_annotation(SIZE_MANAGED_BY_ANNOTATION) == Some("external-autoscaler")
            && let Some(scaling) = &mut ack.scaling_config
        {
            scaling.desired_size = None;
            self.warn_omitted("scalingConfig.desiredSize", "an autoscaler controls it");
        }
        if ack.client_request_token.is_some() {
            self.warn_omitted("clientRequestToken", "the operator generates its own idempotency tokens");
        }
        // AMI-6: for a custom AMI, EKS reports the AMI ID as the release version.
        let has_custom_ami = ack.ami_type.as_deref() == Some("CUSTOM");
        if ack.release_version.take_if(|release| has_custom_ami || release.starts_with("ami-")).is_some() {
            self.warn_omitted("releaseVersion", "the launch template specifies the AMI");
        }
        for (key, _) in ack.tags.extract_if(.., |key, _| key.starts_with(OPERATOR_TAG_PREFIX)) {
            self.warn_omitted(&format!("tags[{key}]"), "the operator sets this tag");
        }
    }

    fn find_cluster_name(&self, ack: &NodegroupSpec) -> Option<String> {
        ack.cluster_name.clone().or_else(|| self.resolve_reference(ack.cluster_ref.as_ref()?, CLUSTER))
    }

    fn find_region(&self) -> Option<String> {
        let status_region = self.document.value["status"]["ackResourceMetadata"]["region"].as_str();
        let region = self.get_annotation(REGION_ANNOTATION).or(status_region).or(self.aws_args.region.as_deref());
        region.map(str::to_owned)
    }

    fn find_role_name(&mut self, ack: &NodegroupSpec) -> Option<String> {
        match &ack.node_role {
            Some(arn) => arn.rsplit('/').next().map(str::to_owned),
            None => self.resolve_references("nodeRoleRef", Vec::new(), ack.node_role_ref.as_slice(), ROLE)?.pop(),
        }
    }

    fn resolve_reference(&self, Reference { from }: &Reference, target: ReferencedKind) -> Option<String> {
        let namespace = from.namespace.as_deref().or(self.document.namespace());
        let document = self.index.get(&(target.kind, namespace, from.name.as_str()))?;
        document.value[target.section][target.field].as_str().map(str::to_owned)
    }

    /// Prefers `literal_values`. Returns `None` unless all references resolve, because a partial list would differ from
    /// the node group.
    fn resolve_references(
        &mut self,
        field: &str,
        literal_values: Vec<String>,
        references: &[Reference],
        target: ReferencedKind,
    ) -> Option<Vec<String>> {
        if !literal_values.is_empty() {
            return Some(literal_values);
        }
        let mut values = Vec::new();
        for reference in references {
            let Some(value) = self.resolve_reference(reference, target) else {
                let cause = format!(
                    "the files contain no {} {} with {}.{}; an adopted node group keeps its current value",
                    target.kind, reference.from.name, target.section, target.field
                );
                self.warn_omitted(field, &cause);
                return None;
            };
            values.push(value);
        }
        Some(values)
    }

    fn convert_remote_access(&mut self, ack: ack_schema::RemoteAccess) -> RemoteAccess {
        let field = "remoteAccess.sourceSecurityGroupRefs";
        let sources =
            self.resolve_references(field, ack.source_security_groups, &ack.source_security_group_refs, SECURITY_GROUP);
        RemoteAccess {
            ssh_key_name: ack.ec2_ssh_key,
            // Without a source security group, EKS allows SSH from the internet.
            public: sources.as_ref().is_some_and(Vec::is_empty).then_some(true),
            source_security_groups: sources.unwrap_or_default(),
        }
    }

    async fn convert_launch_template(
        &mut self,
        template: ack_schema::LaunchTemplate,
        region: Option<&str>,
    ) -> Result<LaunchTemplateSpec, SkipReason> {
        let id = match (template.id, template.name) {
            (Some(id), _) => id,
            (None, Some(name)) => self.fetch_template_id(&name, region).await.map_err(|error| {
                format!("spec.launchTemplate.name: cannot look up {name}: {}", output::format_error_chain(&error))
            })?,
            (None, None) => return Err("spec.launchTemplate: id or name is required".into()),
        };
        let version_number = template.version.as_ref().and_then(|version| version.parse().ok());
        if version_number.is_none()
            && let Some(alias) = template.version
        {
            self.warnings.push(format!(
                "spec.launchTemplate.version: {alias} is omitted, so the node group stays on its current version; set \
                 awsLaunchTemplate.follow to track it"
            ));
        }
        Ok(LaunchTemplateSpec { id: Some(id), version_number, ..LaunchTemplateSpec::default() })
    }

    async fn fetch_template_id(&self, name: &str, region: Option<&str>) -> anyhow::Result<String> {
        let aws = self.aws.get_or_init(|| self.aws_args.open_session()).await;
        let region = region.or(aws.default_region.as_deref()).context("no AWS region is configured: set --region")?;
        let client = aws.get_client(&parse_region(region).map_err(anyhow::Error::msg)?).await;
        let template = fetch_observed(&client, |observed| observed.template_by_name(name.to_owned())).await?;
        Ok(template.with_context(|| format!("the launch template was not found in {region}"))?.id)
    }
}

fn parse_enum<T: FromStr>(field: &str, value: Option<String>) -> Result<Option<T>, SkipReason> {
    let Some(value) = value else { return Ok(None) };
    value.parse().map(Some).map_err(|_| format!("spec.{field}: {value:?} is not a known value"))
}
