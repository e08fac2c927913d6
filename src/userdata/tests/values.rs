//! The values in user data: cluster details, labels, taints and settings, on each operating system.

use super::{
    Family::{Al2, Al2023, Bottlerocket, Windows},
    Image::EksChosen,
    *,
};
use serde_json::json;

fn build_custom_image(family: Family) -> Image {
    Image::Custom { family: Some(family), is_published_by_eks: true }
}

fn build_bundle(bodies: &[&str]) -> String {
    let to_pem = |body: &&str| format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
    build_user_data(bodies.iter().map(to_pem).collect::<String>()).to_base64()
}

/// Complete user data for `cluster`, as users commonly write it.
fn build_bootstrap(family: Family, cluster: &ClusterJoin) -> UserData {
    let ClusterJoin { name, endpoint, certificate_authority, .. } = cluster;
    if family == Al2 {
        return build_user_data(format!(
            "#!/bin/bash\nCA={certificate_authority}\nURL=\"{endpoint}\"\nsudo -E /etc/eks/bootstrap.sh \\\n  \
             --b64-cluster-ca $CA {name} --apiserver-endpoint \"${{URL}}\" # comment\n"
        ));
    }
    let base = RenderBase::Join(cluster, &NodeRegistration::default());
    render(Some(family), base, &UserDataFragments::default()).unwrap().unwrap()
}

#[test]
fn cluster_details_are_compared_on_every_operating_system() {
    let cluster = ClusterJoin { certificate_authority: build_bundle(&["AAAA", "BBBB"]), ..build_cluster() };
    let with_bundle = |bodies| ClusterJoin { certificate_authority: build_bundle(bodies), ..cluster.clone() };
    let proxy = ClusterJoin { endpoint: "https://hunter2.example".into(), ..with_bundle(&["CCCC"]) };
    for family in FAMILIES {
        let wrong_cidr: &[_] = if matches!(family, Al2023 | Windows) { &[(WARNING, "172.20.0.0/16")] } else { &[] };
        for (written, expected) in [
            (cluster.clone(), [].as_slice()),
            (ClusterJoin { endpoint: "https://DEMO.eks.example:443/".into(), ..cluster.clone() }, &[]),
            (with_bundle(&["CCCC", "BBBB", "AAAA"]), &[]),
            (ClusterJoin { name: SECRET.into(), ..cluster.clone() }, &[(ERROR, "is not demo")]),
            (with_bundle(&["AAAA"]), &[(WARNING, "certificate authority")]),
            (with_bundle(&["CCCC"]), &[(ERROR, "certificate authority")]),
            (proxy.clone(), &[(WARNING, "is not the endpoint"), (WARNING, "certificate authority")]),
            (ClusterJoin { service_cidr: "10.96.0.0/12".parse().unwrap(), ..cluster.clone() }, wrong_cidr),
        ] {
            let data = build_bootstrap(family, &written);
            assert_diagnostics(&check_cluster_details(&data, &build_custom_image(family), &cluster), expected);
            let user_built = Image::Custom { family: Some(family), is_published_by_eks: false };
            assert!(!check_cluster_details(&data, &user_built, &cluster).iter().any(Diagnostic::is_error));
        }
    }
    for arguments in ["$(get-name)", "\"$NAME\" --apiserver-endpoint `get-url`", "other --cluster-id 1", "demo > log"] {
        let data = build_user_data(format!("#!/bin/bash\nNAME=a\nNAME=b\n/etc/eks/bootstrap.sh {arguments}\n"));
        assert_diagnostics(&check_cluster_details(&data, &build_custom_image(Al2), &cluster), &[]);
    }
}

#[test]
fn kubelet_flags_have_the_same_rules_on_every_path() {
    for (flag, expected_text) in [
        ("node-labels=team=a,node.kubernetes.io/b=,kubernetes.io/os=linux,eks.amazonaws.com/c=d", None),
        ("register-with-taints=a=b:NoSchedule,c:NoExecute", None),
        ("v=2 --node-labels '' --v=3", None),
        ("node-labels=a=$(id),b=${C,,}", None),
        ("node-labels=node-role.kubernetes.io/hunter2=true", Some("label in a reserved")),
        ("node-labels=hunter2", Some("label without =")),
        ("node-labels=a=-hunter2", Some("label with an invalid")),
        ("register-with-taints=hunter2=b:NO_SCHEDULE", Some("taint without a valid effect")),
        ("register-with-taints=a/b/hunter2:NoSchedule", Some("taint with an invalid")),
        ("max-pods=hunter2", Some("--max-pods")),
    ] {
        let fragment = build_node_config_fragment(json!({"kubelet": {"flags": [format!("--{flag}")]}}));
        let fragments = UserDataFragments { node_config: Some(&fragment), ..UserDataFragments::default() };
        let node_config = render(Some(Al2023), RenderBase::EksMerges, &fragments).unwrap().unwrap();
        let shell = format!("#!/bin/bash\n/etc/eks/bootstrap.sh demo --kubelet-extra-args '--v=2 --{flag}'");
        let powershell = format!(
            "<powershell>\n& 'C:\\A B\\Start-EKSBootstrap.ps1' `\n-KubeletExtraArgs \"--{flag}\"\n</powershell>"
        );
        let expected = Vec::from_iter(expected_text.map(|text| (ERROR, text)));
        for (data, image) in [
            (node_config, EksChosen(Al2023)),
            (build_user_data(shell), build_custom_image(Al2)),
            (build_user_data(powershell), build_custom_image(Windows)),
        ] {
            assert_diagnostics(&check_user_data(Some(&data), &image), &expected);
        }
        let (name, value) = flag.split_once('=').unwrap();
        let config = serde_json::from_value(json!({"kubeletExtraArgs": {name: value}})).unwrap();
        for diagnostics in [check_fragment_settings(&fragments), check_eksconfig_settings(&config)] {
            let matches: Vec<_> =
                diagnostics.iter().map(|error| error.message.contains(expected_text.unwrap())).collect();
            assert_eq!(matches, vec![true; expected.len()], "{diagnostics:?}");
        }
    }
}

#[test]
fn kubelet_config_values_are_checked() {
    for (config, expected) in [
        (json!({"maxPods": 58, "evictionHard": {"memory.available": "1Gi"}, "novel": 1}), [].as_slice()),
        (json!({"maxPods": "58"}), &[(ERROR, "config.maxPods must be an integer")]),
        (json!({"systemReserved": {"cpu": 1}}), &[(ERROR, "systemReserved.* must be a string")]),
        (json!({"clusterDNS": "10.100.0.10"}), &[(ERROR, "clusterDNS must be a list")]),
        (json!({"registerWithTaints": [{"key": SECRET, "effect": "NO_SCHEDULE"}]}), &[(ERROR, "valid effect")]),
        (json!({"max-pods": 58}), &[(WARNING, "did you mean `maxPods`")]),
    ] {
        let fragment = build_node_config_fragment(json!({"kubelet": {"config": config}}));
        let fragments = UserDataFragments { node_config: Some(&fragment), ..UserDataFragments::default() };
        let data = render(Some(Al2023), RenderBase::EksMerges, &fragments).unwrap();
        assert_diagnostics(&check_user_data(data.as_ref(), &EksChosen(Al2023)), expected);
        assert_eq!(check_fragment_settings(&fragments).len(), expected.len());
    }
}

#[test]
fn bottlerocket_values_are_checked() {
    for (setting, expected) in [
        ("kubernetes.node-taints = {a = ':NoSchedule', b = ['c:NoSchedule', 'c:NoExecute']}", [].as_slice()),
        ("kubernetes = {max-pods = 58, image-gc-high-threshold-percent = '80', novel = 1}", &[]),
        ("kubernetes.max-pods = 'hunter2'", &[(ERROR, "settings.kubernetes.max-pods must be an integer")]),
        ("host-containers.admin.enabled = 'true'", &[(ERROR, "enabled must be true or false")]),
        ("kernel.sysctl.hunter2 = 1", &[(ERROR, "sysctl.* must be a string")]),
        ("kubernetes.node-labels.'node-role.kubernetes.io/hunter2' = 'a'", &[(ERROR, "label in a reserved")]),
        ("kubernetes.node-labels.example.com = 'a'", &[(ERROR, "quote the value, and a key")]),
        ("kubernetes.node-taints.hunter2 = 'a:NO_SCHEDULE'", &[(ERROR, "taint without a valid effect")]),
        ("kubernetes.node-taints.hunter2 = 'NoSchedule'", &[(ERROR, "value:Effect")]),
        ("kubernetes.max_pods = 58", &[(WARNING, "did you mean `max-pods`")]),
    ] {
        let text = format!("settings.{setting}");
        assert_diagnostics(&check_user_data(Some(&build_user_data(text.as_str())), &EksChosen(Bottlerocket)), expected);
        let fragments = UserDataFragments { bottlerocket: Some(&text), ..UserDataFragments::default() };
        assert_eq!(check_fragment_settings(&fragments).len(), expected.len());
    }
}

#[test]
fn only_a_call_of_the_bootstrap_script_is_reported() {
    let assignments = "[string]$Name = 'Start-EKSBootstrap.ps1'\n$File = \"$Directory\\$Name\"";
    let wrap =
        |script: &str| render(Some(Al2023), RenderBase::EksMerges, &build_script_fragments(script)).unwrap().unwrap();
    let to_powershell = |code: &str| build_user_data(format!("<powershell>\n{code}\n</powershell>"));
    for (data, family, expected) in [
        (to_powershell(&format!("{assignments}\nWrite-Host $File")), Windows, [].as_slice()),
        (to_powershell(&format!("{assignments}\n& $File -EKSClusterName a")), Windows, &[(WARNING, "line 4: runs")]),
        (wrap("if [ -f /etc/eks/bootstrap.sh ]; then echo /etc/eks/bootstrap.sh; fi"), Al2023, &[]),
        (wrap("sed -i s/a/b/ /etc/eks/bootstrap.sh"), Al2023, &[(WARNING, "uses bootstrap.sh")]),
        (wrap("SCRIPT=/etc/eks/bootstrap.sh\ntrue && A=b $SCRIPT"), Al2023, &[(WARNING, "line 3: uses bootstrap.sh")]),
    ] {
        assert_diagnostics(&check_user_data(Some(&data), &EksChosen(family)), expected);
    }
}

#[test]
fn user_data_for_another_system_names_what_selects_the_system() {
    for (text, image, expected_text) in [
        ("[settings.kubernetes]", EksChosen(Al2023), "set spec.amiType to a type for Bottlerocket"),
        ("<powershell></powershell>", EksChosen(Al2), "set spec.amiType to a type for Windows"),
        ("#!/bin/bash\necho", EksChosen(Bottlerocket), "set spec.amiType to a type for Amazon Linux"),
        ("[settings.kubernetes]", build_custom_image(Al2023), "specify an image for Bottlerocket"),
    ] {
        assert_diagnostics(&check_user_data(Some(&build_user_data(text)), &image), &[(ERROR, expected_text)]);
    }
}
