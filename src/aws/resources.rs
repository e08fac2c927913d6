//! Optional EC2 reads for preflight. A read that is denied has the result `None`, which skips its check.

use super::{collect_pages, ec2::build_filter, ignore_not_found, session::Calls};
use crate::model::account::{AwsError, Ec2Resource, ErrorClass};
use aws_sdk_ec2::types::LocationType;
use std::collections::BTreeSet;

impl Calls<'_> {
    pub async fn check_resource_exists(&self, resource: &Ec2Resource) -> Result<Option<bool>, AwsError> {
        let ec2 = &self.session.ec2;
        let match_count = match resource {
            Ec2Resource::KeyPair(name) => {
                let request = ec2.describe_key_pairs().key_names(name);
                self.send("ec2", "DescribeKeyPairs", request.send()).await.map(|page| page.key_pairs().len())
            }
            Ec2Resource::PlacementGroup(name) => {
                let request = ec2.describe_placement_groups().filters(build_filter("group-name", name));
                let response = self.send("ec2", "DescribePlacementGroups", request.send()).await;
                response.map(|page| page.placement_groups().len())
            }
            Ec2Resource::CapacityReservation(id) => {
                let request = ec2.describe_capacity_reservations().capacity_reservation_ids(id);
                let response = self.send("ec2", "DescribeCapacityReservations", request.send()).await;
                response.map(|page| page.capacity_reservations().len())
            }
            Ec2Resource::SecurityGroup(id) => {
                let request = ec2.describe_security_groups().group_ids(id);
                let response = self.send("ec2", "DescribeSecurityGroups", request.send()).await;
                response.map(|page| page.security_groups().len())
            }
        };
        ignore_denied(ignore_not_found(match_count).map(|count| count.is_some_and(|count| count > 0)))
    }

    pub async fn list_offered_zones(&self, instance_type: &str) -> Result<Option<BTreeSet<String>>, AwsError> {
        let offerings = collect_pages(|token| async move {
            let request = (self.session.ec2.describe_instance_type_offerings())
                .location_type(LocationType::AvailabilityZone)
                .filters(build_filter("instance-type", instance_type))
                .set_next_token(token);
            let response = self.send("ec2", "DescribeInstanceTypeOfferings", request.send()).await;
            response.map(|page| (page.instance_type_offerings, page.next_token))
        });
        let offerings = ignore_denied(offerings.await)?;
        Ok(offerings.map(|offerings| offerings.into_iter().filter_map(|offering| offering.location).collect()))
    }
}

/// `None` is cached, unlike an error, so an IAM policy without the action does not cause a call in each reconcile.
fn ignore_denied<T>(result: Result<T, AwsError>) -> Result<Option<T>, AwsError> {
    match result {
        Err(error) if matches!(error.class, ErrorClass::Denied | ErrorClass::Rejected) => {
            tracing::info!(%error, "skipping an optional preflight check");
            Ok(None)
        }
        other => other.map(Some),
    }
}
