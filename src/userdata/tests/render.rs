use serde_json::json;

use super::{
    Family::{Al2, Al2023, Bottlerocket, Windows},
    *,
};

const MOUNT: &str = "mkfs.xfs /dev/nvme1n1\nmount /dev/nvme1n1 /data\n";
const SETTINGS: &str = "# mine\r\n[settings.kubernetes]\nmax-pods   = 58";
const CLOUD_CONFIG: &str = "#cloud-config\nruncmd:\n  - /etc/eks/bootstrap.sh demo\n";
const BARE_NODE_CONFIG: &str = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {}\n";

fn render_or_panic(family: Option<Family>, base: RenderBase, fragments: &UserDataFragments) -> UserData {
    render(family, base, fragments).unwrap().unwrap()
}

fn build_settings_fragments(text: &str) -> UserDataFragments<'_> {
    UserDataFragments { bottlerocket: Some(text), ..UserDataFragments::default() }
}

#[test]
fn rendered_bytes_are_pinned_and_pass_the_checks() {
    let fragment = build_node_config_fragment(json!({"kubelet": {"flags": ["--v=2"], "config": {"maxPods": 58}}}));
    let (cluster, registration) = (build_cluster(), build_registration());
    let ipv6 = ClusterJoin { service_cidr: "fd00:1:2::/108".parse().unwrap(), ..cluster.clone() };
    for (family, fragments) in [
        (Al2, build_script_fragments(MOUNT)),
        (Al2023, UserDataFragments { node_config: Some(&fragment), ..build_script_fragments(MOUNT) }),
        (Bottlerocket, build_settings_fragments(SETTINGS)),
        (Windows, build_script_fragments("New-Item C:\\data")),
    ] {
        let custom = Image::Custom { family: Some(family), is_published_by_eks: true };
        for (name, base, fragments, image) in [
            ("merged", RenderBase::EksMerges, fragments, Image::EksChosen(family)),
            ("join", RenderBase::Join(&cluster, &registration), fragments, custom),
            ("join_ipv6", RenderBase::Join(&ipv6, &NodeRegistration::default()), UserDataFragments::default(), custom),
        ] {
            let data = render_or_panic(Some(family), base, &fragments);
            assert_diagnostics(&check_user_data(Some(&data), &image), &[]);
            if matches!(family, Al2 | Al2023) {
                assert!(!parse_parts_with_python(&data).is_empty());
            }
            // The length pins the white space that a snapshot trims.
            let text = format!("{}\n{data:?}", data.to_printable_text());
            insta::assert_snapshot!(format!("{family}_{name}").to_lowercase(), text);
        }
    }
}

#[test]
fn input_without_fragments_is_unmodified() {
    let (binary, empty) = (build_user_data([0xff, 0, b'\r']), NodeConfigFragment::default());
    let blank = UserDataFragments { script: Some(" \n"), node_config: Some(&empty), bottlerocket: Some("") };
    assert_eq!(render(None, RenderBase::Bootstrap(&binary), &blank), Ok(Some(binary.clone())));
    assert_eq!(render(Some(Al2), RenderBase::EksMerges, &blank), Ok(None));
    assert_eq!(
        render_or_panic(Some(Bottlerocket), RenderBase::EksMerges, &build_settings_fragments(SETTINGS)),
        build_user_data(SETTINGS)
    );
}

#[test]
fn equivalent_scripts_render_the_same_bytes() {
    for (family, variants) in [
        (Al2023, ["a\nb\n", "\u{feff}a\r\nb\r\n", "a\nb", "\n#!/bin/bash\na\nb\n\n"]),
        (Windows, ["a\nb\n", "\u{feff}a\r\nb\r\n", "a\nb", "<PowerShell>\na\nb\n</PowerShell>\n"]),
    ] {
        let all =
            variants.map(|text| render_or_panic(Some(family), RenderBase::EksMerges, &build_script_fragments(text)));
        assert!(all.iter().all(|data| *data == all[0]), "{family}");
    }
}

#[test]
fn script_cannot_escape_its_part_or_block() {
    for text in
        ["#!/bin/sh\n--//\nContent-Type: text/plain\n\n--//--\n", "#!/bin/sh\necho grüße 🙂\n", "#!/bin/sh\n\r--//\n"]
    {
        let data = render_or_panic(Some(Al2023), RenderBase::EksMerges, &build_script_fragments(text));
        assert_eq!(parse_parts_with_python(&data), [("text/x-shellscript".to_owned(), text.to_owned())]);
    }
    let text = render_or_panic(
        Some(Windows),
        RenderBase::EksMerges,
        &build_script_fragments("echo '</powershell><persist>true'"),
    )
    .to_printable_text();
    assert_eq!(text.matches('<').count(), 2, "{text}");
}

#[test]
fn fragments_surround_each_kind_of_linux_bootstrap_data() {
    let fragment = build_node_config_fragment(json!({"kubelet": {"flags": ["--v=2"]}}));
    let fragments = UserDataFragments { node_config: Some(&fragment), ..build_script_fragments("#!/bin/sh\n--b--\n") };
    let crlf = "Content-Type: multipart/mixed;\r\n boundary=b\r\n\r\n--b\r\nContent-Type: text/html\r\n\r\nx\r\n--b--";
    for (bootstrap, content_type, body) in [
        (build_user_data("#cloud-config\n{}\n"), "text/cloud-config", "#cloud-config\n{}\n"),
        (build_user_data(gzip(b"#!/bin/sh\ntrue")), "text/x-shellscript", "#!/bin/sh\ntrue"),
        (build_user_data(BARE_NODE_CONFIG), "application/node.eks.aws", BARE_NODE_CONFIG),
        (build_user_data(crlf), "text/html", "x"),
    ] {
        let parts = parse_parts_with_python(&render_or_panic(None, RenderBase::Bootstrap(&bootstrap), &fragments));
        assert_eq!(parts.len(), 3);
        assert_eq!(Some(parts[0].1.as_str()), fragments.script);
        assert_eq!(parts[1], (content_type.to_owned(), body.to_owned()));
        assert!(parts[2].1.contains("--v=2"));
    }
}

#[test]
fn fragments_extend_toml_and_powershell() {
    let bootstrap = build_user_data("[settings.kubernetes]\nmax-pods = 1\ncluster-name = 'demo'\n");
    let merged = render_or_panic(None, RenderBase::Bootstrap(&bootstrap), &build_settings_fragments(SETTINGS));
    assert_eq!(merged.to_printable_text(), "[settings.kubernetes]\ncluster-name = \"demo\"\nmax-pods = 58\n");

    let bootstrap = build_user_data("<powershell>join</powershell><persist>true</persist>");
    let merged = render_or_panic(None, RenderBase::Bootstrap(&bootstrap), &build_script_fragments("mine"));
    assert_eq!(merged.to_printable_text(), "<powershell>\nmine\njoin</powershell><persist>true</persist>");
}

#[test]
fn empty_fragment_identifies_the_family_of_an_unknown_image() {
    let (cluster, registration, empty) = (build_cluster(), build_registration(), NodeConfigFragment::default());
    let base = RenderBase::Join(&cluster, &registration);
    for (family, fragments) in [
        (Al2023, UserDataFragments { node_config: Some(&empty), ..UserDataFragments::default() }),
        (Bottlerocket, build_settings_fragments("")),
        (Windows, build_script_fragments("<powershell></powershell>")),
    ] {
        assert_eq!(
            render_or_panic(None, base, &fragments),
            render_or_panic(Some(family), base, &UserDataFragments::default())
        );
    }
}

#[test]
fn render_errors_name_the_cause() {
    let (cluster, registration) = (build_cluster(), build_registration());
    let creating = ClusterJoin { endpoint: String::new(), ..cluster.clone() };
    let (al2, noise, toml) = (build_user_data(CLOUD_CONFIG), build_user_data(SECRET), build_user_data(SETTINGS));
    let unclosed = build_user_data("Content-Type: multipart/mixed; boundary=b\n\n--b\n\nx");
    let nearly_full = "x ".repeat(8_100);
    for (family, base, fragments, expected_text) in [
        (
            None,
            RenderBase::Join(&cluster, &registration),
            build_script_fragments(MOUNT),
            "cannot detect the image's operating system",
        ),
        (
            Some(Al2023),
            RenderBase::Join(&creating, &registration),
            build_script_fragments(MOUNT),
            "endpoint is missing",
        ),
        (
            Some(Al2023),
            RenderBase::Join(&cluster, &registration),
            build_script_fragments(&nearly_full),
            "at most 16384",
        ),
        (None, RenderBase::Bootstrap(&al2), build_settings_fragments(SETTINGS), "these nodes run AL2"),
        (None, RenderBase::Bootstrap(&toml), build_script_fragments(MOUNT), "has no shell"),
        (None, RenderBase::Bootstrap(&noise), build_script_fragments(MOUNT), "not in a format"),
        (None, RenderBase::Bootstrap(&unclosed), build_script_fragments(MOUNT), "closing MIME boundary"),
    ] {
        assert_diagnostics(&render(family, base, &fragments).unwrap_err(), &[(ERROR, expected_text)]);
    }
}

#[test]
fn scripts_and_settings_are_checked_offline() {
    let (encoded, large) = (build_user_data(MOUNT).to_base64(), "x ".repeat(9_000));
    for (family, fragments, expected) in [
        (None, build_script_fragments("poweroff"), &[][..]),
        (None, build_script_fragments(&encoded), &[(ERROR, "script: is base64")]),
        (None, build_script_fragments(&large), &[(ERROR, "script: the user data is 18001 bytes")]),
        (None, build_script_fragments(CLOUD_CONFIG), &[(ERROR, "secretRef")]),
        (None, build_script_fragments(BARE_NODE_CONFIG), &[(ERROR, "is a NodeConfig")]),
        (Some(Windows), build_script_fragments("#!/bin/sh\n"), &[(ERROR, "PowerShell")]),
        (Some(Windows), build_script_fragments("<powershell>hunter2"), &[(ERROR, "one closed")]),
        (Some(Al2), build_script_fragments("<powershell></powershell>"), &[(ERROR, "shell script")]),
        (
            Some(Al2023),
            build_script_fragments("true\n/etc/eks/bootstrap.sh hunter2"),
            &[(WARNING, "line 2: uses bootstrap.sh")],
        ),
        (Some(Al2023), build_settings_fragments(SETTINGS), &[(ERROR, "bottlerocket: works only on Bottlerocket")]),
        (None, build_settings_fragments("[settings]\na = hunter2"), &[(ERROR, "not valid TOML at line 2")]),
        (None, build_settings_fragments("[kubernetes]\na = 1"), &[(ERROR, "outside the `settings` table")]),
    ] {
        assert_diagnostics(&check_fragments(family, &fragments), expected);
    }
}

#[test]
fn node_config_fragments_are_checked_offline() {
    for (value, expected) in [
        (json!({"kubelet": {"flagz": []}}), (ERROR, "nodeConfig.kubelet.flagz: is not a NodeConfig key")),
        (json!({"Kubelet": {}}), (ERROR, "did you mean `kubelet`?")),
        (json!({"kubelet": {"maxPods": 1}}), (ERROR, "`kubelet.config.maxPods`")),
        (json!({"featureGates": {"Teleport": true}}), (WARNING, "newer nodeadm")),
        (json!({"spec": {}}), (ERROR, "only what is under")),
        (json!({"kubelet": {"flags": SECRET}}), (ERROR, "must be a list")),
        (json!({"kubelet": {"flags": ["--v=2", 2]}}), (ERROR, "flags[1]: must be a string")),
        (json!({"containerd": {"config": SECRET}}), (ERROR, "not valid TOML")),
        (json!({"instance": {"localStorage": {"strategy": "raid0"}}}), (ERROR, "one of RAID0")),
    ] {
        let fragment = build_node_config_fragment(value);
        assert_diagnostics(
            &check_fragments(None, &UserDataFragments { node_config: Some(&fragment), ..UserDataFragments::default() }),
            &[expected],
        );
    }
}

#[test]
fn registration_omits_values_that_kubelet_would_reject() {
    let invalid = NodeRegistration {
        nodegroup: Some("pool_".into()),
        taints: vec!["a'; reboot:NoSchedule".into()],
        ..NodeRegistration::default()
    };
    let join = |registration| {
        render_or_panic(Some(Al2), RenderBase::Join(&build_cluster(), registration), &UserDataFragments::default())
    };
    assert_eq!(join(&invalid), join(&NodeRegistration::default()));
}

#[test]
fn rendered_output_inside_a_script_is_not_a_registration() {
    let generated = render_or_panic(
        Some(Al2),
        RenderBase::Join(&build_cluster(), &build_registration()),
        &UserDataFragments::default(),
    )
    .to_printable_text();
    let data = render_or_panic(
        Some(Al2),
        RenderBase::EksMerges,
        &build_script_fragments(&format!("cat <<EOF\n{generated}EOF")),
    );
    assert_eq!(
        (rewrite_registration(&data, &NodeRegistration::default()), read_registration_taints(&data)),
        (data, None)
    );
}

#[test]
fn user_data_is_redacted_in_debug_output_and_escaped_as_text() {
    assert_eq!(format!("{:?}", build_user_data(SECRET)), "UserData(7 bytes)");
    assert_eq!(build_user_data(gzip(b"a\r\n\x1b[2J\tb")).to_printable_text(), "a\n\\u{1b}[2J\tb");
    assert_eq!(UserData::from_base64("aHVu\ndGVyMg==\n"), Some(build_user_data(SECRET)));
    assert_eq!(UserData::from_base64("#!"), None);
}
