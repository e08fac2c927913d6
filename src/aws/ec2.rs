//! Reads of images, instance types and the network.

use super::{collect_pages, ignore_not_found, non_empty_list, parse_sdk_enum, session::Calls};
use crate::{
    api::launch_template::Filter,
    model::{
        account::{AwsError, InstanceCapacity, Subnet},
        ami::{Accelerator, Architecture, Image, ImageSearch},
    },
};
use aws_sdk_ec2::types as sdk;

pub(super) fn build_filter(name: &str, value: &str) -> sdk::Filter {
    sdk::Filter::builder().name(name).values(value).build()
}

impl Calls<'_> {
    pub async fn get_parameter(&self, name: &str) -> Result<Option<String>, AwsError> {
        let response = ignore_not_found(
            self.send("ssm", "GetParameter", self.session.ssm.get_parameter().name(name).send()).await,
        )?;
        Ok(response.and_then(|response| response.parameter?.value))
    }

    pub async fn describe_image(&self, id: &str) -> Result<Option<Image>, AwsError> {
        let response = ignore_not_found(
            self.send("ec2", "DescribeImages", self.session.ec2.describe_images().image_ids(id).send()).await,
        )?;
        Ok(response.and_then(|response| response.images?.pop()).map(read_image))
    }

    pub async fn find_newest_image(&self, search: &ImageSearch) -> Result<Option<Image>, AwsError> {
        let images = collect_pages(|token| async move {
            let request = (self.session.ec2.describe_images())
                .filters(build_filter("owner-id", &search.owner))
                .filters(build_filter("name", &search.name))
                .filters(build_filter("architecture", &search.architecture.to_string()))
                .filters(build_filter("state", "available"))
                .filters(build_filter("virtualization-type", "hvm"))
                .set_next_token(token);
            self.send("ec2", "DescribeImages", request.send()).await.map(|page| (page.images, page.next_token))
        });
        Ok(images.await?.into_iter().map(read_image).max_by_key(|image| (image.created.clone(), image.id.clone())))
    }

    async fn describe_instance_type(&self, instance_type: &str) -> Result<Option<sdk::InstanceTypeInfo>, AwsError> {
        let request = self.session.ec2.describe_instance_types().instance_types(instance_type.into());
        let response = ignore_not_found(self.send("ec2", "DescribeInstanceTypes", request.send()).await)?;
        Ok(response.and_then(|response| response.instance_types?.pop()))
    }

    pub async fn list_supported_architectures(
        &self,
        instance_type: &str,
    ) -> Result<Option<Vec<Architecture>>, AwsError> {
        let info = self.describe_instance_type(instance_type).await?;
        let supported = info.and_then(|info| info.processor_info?.supported_architectures);
        Ok(supported.map(|names| names.iter().filter_map(|name| name.as_str().parse().ok()).collect()))
    }

    pub async fn describe_instance_capacity(&self, instance_type: &str) -> Result<Option<InstanceCapacity>, AwsError> {
        Ok(self.describe_instance_type(instance_type).await?.and_then(|info| {
            let gpus = info.gpu_info.iter().flat_map(|gpu_info| gpu_info.gpus());
            let network = info.network_info.as_ref();
            let get_max_efa_count = |network: &sdk::NetworkInfo| match network.efa_supported? {
                true => network.efa_info()?.maximum_efa_interfaces,
                false => Some(0),
            };
            Some(InstanceCapacity {
                network_card_count: network.and_then(|network| network.maximum_network_cards),
                max_efa_count: network.and_then(get_max_efa_count),
                accelerator: read_accelerator(&info),
                gpu_count: gpus.filter_map(|gpu| gpu.count).map(i64::from).sum(),
                vcpu_count: info.v_cpu_info?.default_v_cpus?.into(),
                memory_mib: info.memory_info?.size_in_mib?,
            })
        }))
    }

    pub async fn list_subnets(&self, vpc: &str) -> Result<Vec<Subnet>, AwsError> {
        let subnets = collect_pages(|token| async move {
            let request =
                self.session.ec2.describe_subnets().filters(build_filter("vpc-id", vpc)).set_next_token(token);
            self.send("ec2", "DescribeSubnets", request.send()).await.map(|page| (page.subnets, page.next_token))
        });
        let tables = collect_pages(|token| async move {
            let request =
                self.session.ec2.describe_route_tables().filters(build_filter("vpc-id", vpc)).set_next_token(token);
            self.send("ec2", "DescribeRouteTables", request.send())
                .await
                .map(|page| (page.route_tables, page.next_token))
        });
        let (subnets, tables) = (subnets.await?, tables.await?);
        Ok(subnets.into_iter().filter_map(|subnet| read_subnet(subnet, &tables)).collect())
    }

    pub async fn find_security_groups(&self, filters: &[Filter]) -> Result<Vec<String>, AwsError> {
        let groups = collect_pages(|token| async move {
            let filters = filters.iter().map(|filter| {
                sdk::Filter::builder().name(&filter.name).set_values(Some(filter.values.clone())).build()
            });
            let request =
                self.session.ec2.describe_security_groups().set_filters(non_empty_list(filters)).set_next_token(token);
            self.send("ec2", "DescribeSecurityGroups", request.send())
                .await
                .map(|page| (page.security_groups, page.next_token))
        });
        Ok(groups.await?.into_iter().filter_map(|group| group.group_id).collect())
    }
}

fn read_subnet(subnet: sdk::Subnet, route_tables: &[sdk::RouteTable]) -> Option<Subnet> {
    let find_table = |predicate: &dyn Fn(&sdk::RouteTableAssociation) -> bool| {
        route_tables.iter().find(|table| table.associations().iter().any(predicate))
    };
    let route_table = find_table(&|association| association.subnet_id == subnet.subnet_id)
        .or_else(|| find_table(&|association| association.main == Some(true)));
    let is_internet_route = |route: &sdk::Route| {
        route.destination_cidr_block() == Some("0.0.0.0/0")
            && route.gateway_id().is_some_and(|id| id.starts_with("igw-"))
    };
    // The target of a blackhole route, such as a NAT gateway, has been deleted.
    let is_default_route = |route: &sdk::Route| {
        route.destination_cidr_block() == Some("0.0.0.0/0") && route.state() != Some(&sdk::RouteState::Blackhole)
    };
    let has_default_route = route_table.map(|table| table.routes().iter().any(is_default_route));
    let maps_public_ip_on_launch = subnet.map_public_ip_on_launch == Some(true);
    // The route tables of a VPC that another account shares are not visible.
    let public = route_table.map_or(maps_public_ip_on_launch, |table| table.routes().iter().any(is_internet_route));
    Some(Subnet {
        available_address_count: subnet.available_ip_address_count,
        id: subnet.subnet_id?,
        zone: subnet.availability_zone?,
        public,
        maps_public_ip_on_launch,
        has_default_route,
    })
}

fn read_accelerator(info: &sdk::InstanceTypeInfo) -> Option<Accelerator> {
    if info.neuron_info.is_some() || info.inference_accelerator_info.is_some() {
        return Some(Accelerator::Neuron);
    }
    // EKS publishes no AMI for the GPUs of other manufacturers.
    info.gpu_info()?.gpus().iter().any(|gpu| gpu.manufacturer() == Some("NVIDIA")).then_some(Accelerator::Nvidia)
}

fn read_image(image: sdk::Image) -> Image {
    let ebs_mappings = image.block_device_mappings().iter().filter(|mapping| mapping.ebs.is_some());
    let ebs_devices = ebs_mappings.filter_map(|mapping| mapping.device_name.clone()).collect();
    let root = image.block_device_mappings().iter().find(|mapping| mapping.device_name == image.root_device_name);
    Image {
        root_size: root.and_then(|mapping| mapping.ebs()?.volume_size),
        id: image.image_id.unwrap_or_default(),
        name: image.name.unwrap_or_default(),
        architecture: parse_sdk_enum(image.architecture),
        from_amazon: image.image_owner_alias.as_deref() == Some("amazon"),
        windows: image.platform.is_some_and(|platform| platform.as_str().eq_ignore_ascii_case("windows")),
        created: image.creation_date.unwrap_or_default(),
        root_device: image.root_device_name,
        ebs_devices,
    }
}
