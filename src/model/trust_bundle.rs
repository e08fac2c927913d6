//! Compares the certificate authorities in user data with a cluster's trust bundle.

use crate::userdata::{UserData, parse_certificates};
use std::collections::BTreeSet;

/// Whether `data` embeds certificates, and lacks one of `trust_bundle`, which is PEM in base64 as EKS returns it.
/// Every operating system takes the bundle as one base64 word, so the format of `data` does not matter.
pub fn lacks_certificate_authority(data: &UserData, trust_bundle: &str) -> bool {
    let is_separator = |byte: &u8| !byte.is_ascii_alphanumeric() && !matches!(byte, b'+' | b'/' | b'=');
    let embedded: BTreeSet<_> = data.as_bytes().split(is_separator).flat_map(parse_certificates).collect();
    !embedded.is_empty() && !parse_certificates(trust_bundle.as_bytes()).is_subset(&embedded)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::launch_template::LaunchTemplateSpec;
    use crate::userdata::{ClusterJoin, Family, NodeRegistration, RenderBase, UserDataFragments, render};

    fn build_bundle(bodies: &[&str]) -> String {
        let to_pem = |body: &&str| format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
        UserData::new(bodies.iter().map(to_pem).collect::<String>().into_bytes()).to_base64()
    }

    #[test]
    fn only_an_added_certificate_is_a_difference() {
        let cluster = ClusterJoin {
            name: "demo".into(),
            endpoint: "https://demo.invalid".into(),
            certificate_authority: build_bundle(&["AAAA", "BBBB"]),
            service_cidr: "172.20.0.0/16".parse().unwrap(),
        };
        let (template, registration) = (LaunchTemplateSpec::default(), NodeRegistration::default());
        let fragments = UserDataFragments::from_template(&template);
        for family in [Family::Al2, Family::Al2023, Family::Bottlerocket, Family::Windows] {
            let data = render(Some(family), RenderBase::Join(&cluster, &registration), &fragments).unwrap().unwrap();
            for (bodies, expected) in [
                (["AAAA", "BBBB"].as_slice(), false),
                (&["BBBB", "AA\nAA"], false),
                (&["BBBB"], false),
                (&["BBBB", "CCCC"], true),
            ] {
                assert_eq!(lacks_certificate_authority(&data, &build_bundle(bodies)), expected, "{family} {bodies:?}");
            }
        }
        assert!(!lacks_certificate_authority(&UserData::new(b"#!/bin/bash".to_vec()), &cluster.certificate_authority));
    }
}
