//! Launch template calls.

use super::{
    collect_pages, ignore_not_found, non_empty_list, non_empty_text, parse_sdk_enum, session::Calls, template_network,
    unmanaged_settings::read_unmanaged_settings,
};
use crate::{
    api::launch_template::{MetadataOptions, PrivateDnsName},
    model::{
        Tags,
        account::AwsError,
        launch_template::{LaunchTemplate, LaunchTemplateData, OwnedTemplate, Reservation, Volume},
        mutation::MutationResponse,
        nodegroup::TemplateVersionId,
    },
    userdata::UserData,
};
use aws_sdk_ec2::types as sdk;
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    sync::Arc,
};

pub(super) enum TemplateSelector<'a> {
    Id(&'a str),
    Name(&'a str),
}

impl Calls<'_> {
    pub async fn describe_template(&self, selector: TemplateSelector<'_>) -> Result<Option<LaunchTemplate>, AwsError> {
        let request = match selector {
            TemplateSelector::Id(id) => self.session.ec2.describe_launch_templates().launch_template_ids(id),
            TemplateSelector::Name(name) => self.session.ec2.describe_launch_templates().launch_template_names(name),
        };
        let response = ignore_not_found(self.send("ec2", "DescribeLaunchTemplates", request.send()).await)?;
        Ok(response.and_then(|response| response.launch_templates?.pop()).map(read_template))
    }

    pub async fn list_templates(&self) -> Result<BTreeMap<String, Arc<Option<LaunchTemplate>>>, AwsError> {
        let templates = collect_pages(|token| async move {
            let request = self.session.ec2.describe_launch_templates().max_results(200).set_next_token(token);
            let page = self.send("ec2", "DescribeLaunchTemplates", request.send()).await?;
            let templates = page.launch_templates.into_iter().flatten().map(read_template);
            // EKS creates an internal copy for every node group (LT-13), which no pool references.
            Ok((
                non_empty_list(templates.filter(|template| !template.tags.contains_key("eks:nodegroup-name"))),
                page.next_token,
            ))
        });
        Ok(templates.await?.into_iter().map(|template| (template.id.clone(), Arc::new(Some(template)))).collect())
    }

    pub async fn describe_template_version(
        &self,
        id: &TemplateVersionId,
    ) -> Result<Option<LaunchTemplateData>, AwsError> {
        let request = self
            .session
            .ec2
            .describe_launch_template_versions()
            .launch_template_id(&id.id)
            .versions(id.version.to_string());
        let response = ignore_not_found(self.send("ec2", "DescribeLaunchTemplateVersions", request.send()).await)?;
        let version = response.and_then(|response| response.launch_template_versions?.pop());
        Ok(version.map(read_template_version))
    }

    pub async fn list_template_versions(&self, id: &str) -> Result<BTreeSet<i64>, AwsError> {
        let versions = collect_pages(|token| async move {
            let request = self
                .session
                .ec2
                .describe_launch_template_versions()
                .launch_template_id(id)
                .max_results(200)
                .set_next_token(token);
            self.send("ec2", "DescribeLaunchTemplateVersions", request.send())
                .await
                .map(|page| (page.launch_template_versions, page.next_token))
        });
        Ok(versions.await?.into_iter().filter_map(|version| version.version_number).collect())
    }

    pub async fn create_template(
        &self,
        name: &str,
        data: &LaunchTemplateData,
        tags: &Tags,
        token: &str,
    ) -> Result<MutationResponse, AwsError> {
        let tags = sdk::TagSpecification::builder()
            .resource_type(sdk::ResourceType::LaunchTemplate)
            .set_tags(to_sdk_tags(tags));
        let request = (self.session.ec2.create_launch_template())
            .launch_template_name(name)
            .client_token(token)
            .set_version_description(data.description.clone())
            .launch_template_data(to_sdk_template_data(data))
            .tag_specifications(tags.build());
        let response = self.send("ec2", "CreateLaunchTemplate", request.send()).await?;
        Ok(response.launch_template.map(read_template).map_or(MutationResponse::Done, MutationResponse::Template))
    }

    /// Sends no source version, from which EC2 would inherit the fields that the spec has removed (EC-3).
    pub async fn create_template_version(
        &self,
        template: &OwnedTemplate,
        data: &LaunchTemplateData,
        token: &str,
    ) -> Result<MutationResponse, AwsError> {
        let request = (self.session.ec2.create_launch_template_version())
            .launch_template_id(template.id())
            .client_token(token)
            .set_version_description(data.description.clone())
            .launch_template_data(to_sdk_template_data(data));
        let response = self.send("ec2", "CreateLaunchTemplateVersion", request.send()).await?;
        Ok(response
            .launch_template_version
            .and_then(|version| version.version_number)
            .map_or(MutationResponse::Done, MutationResponse::Version))
    }

    pub async fn delete_template_versions(
        &self,
        template: &OwnedTemplate,
        versions: &[i64],
    ) -> Result<MutationResponse, AwsError> {
        let request = self.session.ec2.delete_launch_template_versions().launch_template_id(template.id());
        let request = request.set_versions(non_empty_list(versions.iter().map(i64::to_string)));
        self.send("ec2", "DeleteLaunchTemplateVersions", request.send()).await.map(|_| MutationResponse::Done)
    }

    pub async fn delete_template(&self, template: &OwnedTemplate) -> Result<MutationResponse, AwsError> {
        let request = self.session.ec2.delete_launch_template().launch_template_id(template.id());
        self.send("ec2", "DeleteLaunchTemplate", request.send()).await.map(|_| MutationResponse::Done)
    }

    pub async fn tag_template(&self, id: &str, tags: &Tags) -> Result<MutationResponse, AwsError> {
        self.send("ec2", "CreateTags", self.session.ec2.create_tags().resources(id).set_tags(to_sdk_tags(tags)).send())
            .await
            .map(|_| MutationResponse::Done)
    }

    pub async fn untag_template(&self, id: &str, keys: &[String]) -> Result<MutationResponse, AwsError> {
        // DeleteTags without any tag deletes all tags.
        let Some(tags) = non_empty_list(keys.iter().map(|key| sdk::Tag::builder().key(key).build())) else {
            return Ok(MutationResponse::Done);
        };
        self.send("ec2", "DeleteTags", self.session.ec2.delete_tags().resources(id).set_tags(Some(tags)).send())
            .await
            .map(|_| MutationResponse::Done)
    }
}

fn to_sdk_tags(tags: &Tags) -> Option<Vec<sdk::Tag>> {
    non_empty_list(tags.iter().map(|(key, value)| sdk::Tag::builder().key(key).value(value).build()))
}

fn read_tags(tags: Option<Vec<sdk::Tag>>) -> Tags {
    tags.into_iter().flatten().filter_map(|tag| Some((tag.key?, tag.value.unwrap_or_default()))).collect()
}

fn read_template(template: sdk::LaunchTemplate) -> LaunchTemplate {
    LaunchTemplate {
        id: template.launch_template_id.unwrap_or_default(),
        name: template.launch_template_name.unwrap_or_default(),
        default_version: template.default_version_number.unwrap_or(1),
        latest_version: template.latest_version_number.unwrap_or(1),
        tags: read_tags(template.tags),
    }
}

/// Converts a value to the SDK enum variant with the same wire value.
fn to_sdk_enum<T: for<'a> From<&'a str>>(value: Option<impl Display>) -> Option<T> {
    value.map(|value| value.to_string().as_str().into())
}

fn to_sdk_template_data(data: &LaunchTemplateData) -> sdk::RequestLaunchTemplateData {
    let volumes = data.volumes.iter().map(|(device, volume)| {
        let ebs = sdk::LaunchTemplateEbsBlockDeviceRequest::builder()
            .set_volume_size(volume.size)
            .set_volume_type(to_sdk_enum(volume.r#type.as_ref()))
            .set_iops(volume.iops)
            .set_throughput(volume.throughput)
            // `false` would fail for an encrypted snapshot, and cannot override the account's default encryption.
            .set_encrypted(volume.encrypted.then_some(true))
            .set_kms_key_id(volume.key.clone())
            .delete_on_termination(true);
        sdk::LaunchTemplateBlockDeviceMappingRequest::builder().device_name(device).ebs(ebs.build()).build()
    });
    let metadata = data.metadata.map(|options| {
        sdk::LaunchTemplateInstanceMetadataOptionsRequest::builder()
            .set_http_endpoint(to_sdk_enum(options.http_endpoint))
            .set_http_tokens(to_sdk_enum(options.http_tokens))
            .set_http_put_response_hop_limit(options.http_put_response_hop_limit)
            .set_instance_metadata_tags(to_sdk_enum(options.instance_metadata_tags))
            .set_http_protocol_ipv6(to_sdk_enum(options.http_protocol_ipv6))
            .build()
    });
    let dns = Some(data.dns).filter(|dns| *dns != PrivateDnsName::default()).map(|dns| {
        sdk::LaunchTemplatePrivateDnsNameOptionsRequest::builder()
            .set_enable_resource_name_dns_a_record(dns.a_record)
            .set_enable_resource_name_dns_aaaa_record(dns.aaaa_record)
            .set_hostname_type(to_sdk_enum(dns.hostname_type))
            .build()
    });
    let Reservation { id, preference, capacity_block } = &data.reservation;
    let reservation = (id.is_some() || preference.is_some()).then(|| {
        let target =
            id.as_ref().map(|id| sdk::CapacityReservationTarget::builder().capacity_reservation_id(id).build());
        sdk::LaunchTemplateCapacityReservationSpecificationRequest::builder()
            .set_capacity_reservation_preference(to_sdk_enum(preference.as_ref()))
            .set_capacity_reservation_target(target)
            .build()
    });
    let market = sdk::LaunchTemplateInstanceMarketOptionsRequest::builder().market_type(sdk::MarketType::CapacityBlock);
    let tags = [sdk::ResourceType::Instance, sdk::ResourceType::Volume].map(|kind| {
        sdk::LaunchTemplateTagSpecificationRequest::builder()
            .resource_type(kind)
            .set_tags(to_sdk_tags(&data.instance_tags))
            .build()
    });
    sdk::RequestLaunchTemplateData::builder()
        .set_image_id(data.image_id.clone())
        .set_instance_type(to_sdk_enum(data.instance_type.as_ref()))
        .set_key_name(data.key_name.clone())
        .set_block_device_mappings(non_empty_list(volumes))
        .set_security_group_ids(template_network::to_sdk_instance_groups(data))
        .set_network_interfaces(template_network::to_sdk_interfaces(data))
        .set_placement(template_network::to_sdk_placement(data))
        .set_capacity_reservation_specification(reservation)
        .set_instance_market_options(capacity_block.then(|| market.build()))
        .set_metadata_options(metadata)
        .set_enclave_options(
            data.enclave.then(|| sdk::LaunchTemplateEnclaveOptionsRequest::builder().enabled(true).build()),
        )
        .set_private_dns_name_options(dns)
        .set_user_data(data.user_data.as_ref().map(UserData::to_base64))
        .set_tag_specifications(non_empty_list(tags))
        .build()
}

fn read_template_version(version: sdk::LaunchTemplateVersion) -> LaunchTemplateData {
    let description = version.version_description;
    let Some(response) = version.launch_template_data else {
        return LaunchTemplateData { description, ..LaunchTemplateData::default() };
    };
    let mut data = LaunchTemplateData { description, ..read_template_data(response.clone()) };
    template_network::read_managed_settings(&response, &mut data);
    data
}

fn read_template_data(data: sdk::ResponseLaunchTemplateData) -> LaunchTemplateData {
    let unmanaged_settings = read_unmanaged_settings(&data);
    let volumes = data.block_device_mappings.into_iter().flatten().filter_map(|mapping| {
        let ebs = mapping.ebs?;
        let volume = Volume {
            size: ebs.volume_size,
            r#type: parse_sdk_enum(ebs.volume_type),
            iops: ebs.iops.filter(|iops| *iops != 0),
            throughput: ebs.throughput,
            encrypted: ebs.encrypted == Some(true),
            key: non_empty_text(ebs.kms_key_id),
        };
        Some((mapping.device_name?, volume))
    });
    let metadata = data.metadata_options.map(|options| MetadataOptions {
        http_endpoint: parse_sdk_enum(options.http_endpoint),
        http_tokens: parse_sdk_enum(options.http_tokens),
        http_put_response_hop_limit: options.http_put_response_hop_limit,
        instance_metadata_tags: parse_sdk_enum(options.instance_metadata_tags),
        http_protocol_ipv6: parse_sdk_enum(options.http_protocol_ipv6),
    });
    let dns = data.private_dns_name_options.map(|options| PrivateDnsName {
        a_record: options.enable_resource_name_dns_a_record,
        aaaa_record: options.enable_resource_name_dns_aaaa_record,
        hostname_type: parse_sdk_enum(options.hostname_type),
    });
    let reservation = data.capacity_reservation_specification.as_ref();
    let instance_tags = data
        .tag_specifications
        .into_iter()
        .flatten()
        .find(|specification| specification.resource_type == Some(sdk::ResourceType::Instance));
    LaunchTemplateData {
        image_id: non_empty_text(data.image_id),
        instance_type: non_empty_text(parse_sdk_enum(data.instance_type)),
        key_name: non_empty_text(data.key_name),
        volumes: volumes.collect(),
        security_groups: data.security_group_ids.into_iter().flatten().collect(),
        reservation: Reservation {
            id: reservation
                .and_then(|reservation| reservation.capacity_reservation_target()?.capacity_reservation_id.clone()),
            preference: non_empty_text(parse_sdk_enum(
                reservation.and_then(|reservation| reservation.capacity_reservation_preference()),
            )),
            capacity_block: data
                .instance_market_options
                .is_some_and(|options| options.market_type == Some(sdk::MarketType::CapacityBlock)),
        },
        metadata: metadata.map(|options| options.or(MetadataOptions::EC2_DEFAULTS)),
        enclave: data.enclave_options.is_some_and(|options| options.enabled == Some(true)),
        dns: dns.unwrap_or_default().normalize(),
        user_data: non_empty_text(data.user_data)
            .map(|text| UserData::from_base64(&text).unwrap_or_else(|| UserData::new(text.into()))),
        instance_tags: read_tags(instance_tags.and_then(|specification| specification.tags)),
        placement: None,
        network_interfaces: BTreeSet::new(),
        description: None,
        unmanaged_settings,
    }
}
