use super::{
    Family::{Al2, Al2023, Bottlerocket, Windows},
    Image::EksChosen,
    *,
};

const HEAD: &str = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n";
const CLUSTER: &str = "  cluster: {name: a, apiServerEndpoint: b, certificateAuthority: Yw==, cidr: 10.100.0.0/16}\n";
const SCRIPT: &str = "#!/bin/bash\necho hunter2\n";
const CALLS_BOOTSTRAP: &str = "#!/bin/bash\n/etc/eks/bootstrap.sh hunter2\n";

fn build_eks_published_image(family: Family) -> Image {
    Image::Custom { family: Some(family), is_published_by_eks: true }
}

fn build_multipart(parts: &[(&str, &str)]) -> String {
    let parts: String = parts.iter().map(|(kind, body)| format!("--b\nContent-Type: {kind}\n\n{body}\n")).collect();
    format!("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"b\"\n\n{parts}--b--\n")
}

fn build_script_document(body: &str) -> String {
    build_multipart(&[(mime::SHELL_SCRIPT, body)])
}

fn build_node_config_document(spec: &str) -> String {
    build_multipart(&[(mime::SHELL_SCRIPT, SCRIPT), (mime::NODE_CONFIG, &format!("{HEAD}{spec}"))])
}

fn check_bytes(text: impl Into<Vec<u8>>, image: Image) -> Vec<Diagnostic> {
    check_user_data(Some(&build_user_data(text)), &image)
}

#[test]
fn valid_user_data_yields_no_diagnostic() {
    let bare = format!("{HEAD}{CLUSTER}");
    let (first, second) = (bare.replace("name: a", "name: ''"), format!("{HEAD}  cluster: {{name: a}}"));
    for (text, image) in [
        (String::new(), EksChosen(Al2023)),
        (build_multipart(&[]), EksChosen(Al2)),
        (build_script_document("#!/bin/sh\nsed -i s/a/b/ /etc/eks/bootstrap.sh"), EksChosen(Al2)),
        (build_script_document("#!/bin/sh\n# was /etc/eks/bootstrap.sh"), EksChosen(Al2023)),
        (build_node_config_document("  kubelet:\n    config: {anything: 1}\n    flags:"), EksChosen(Al2023)),
        (CALLS_BOOTSTRAP.to_owned(), build_eks_published_image(Al2)),
        (bare.clone(), build_eks_published_image(Al2023)),
        (build_multipart(&[(mime::NODE_CONFIG, &bare)]).replace('\n', "\r\n"), build_eks_published_image(Al2023)),
        (
            build_multipart(&[(mime::NODE_CONFIG, &build_user_data(gzip(bare.as_bytes())).to_base64())]),
            build_eks_published_image(Al2023),
        ),
        (
            build_multipart(&[(mime::NODE_CONFIG, &first), (mime::NODE_CONFIG, &second)]),
            build_eks_published_image(Al2023),
        ),
        (SCRIPT.to_owned(), Image::Custom { family: None, is_published_by_eks: false }),
    ] {
        assert_diagnostics(&check_bytes(text, image), &[]);
    }
    assert_diagnostics(&check_bytes(gzip(bare.as_bytes()), build_eks_published_image(Al2023)), &[]);
    let document = build_multipart(&[(mime::NODE_CONFIG, "BODY")]);
    let (head, tail) = document.split_once("BODY").unwrap();
    let binary_part = [head.as_bytes(), &gzip(bare.as_bytes()), tail.as_bytes()].concat();
    assert_diagnostics(&check_bytes(binary_part, build_eks_published_image(Al2023)), &[]);
}

#[test]
fn certain_failures_are_errors_unless_the_image_is_user_built() {
    let with_cluster = |more: &str| build_node_config_document(&format!("{CLUSTER}{more}"));
    for (text, image, expected_text) in [
        (String::new(), build_eks_published_image(Al2023), "has no user data"),
        (SCRIPT.to_owned(), EksChosen(Al2), "not MIME multipart"),
        (HEAD.to_owned(), EksChosen(Al2023), "not MIME multipart"),
        (format!("\n{}", with_cluster("")), build_eks_published_image(Al2023), "no blank line"),
        (build_user_data(build_script_document(SCRIPT)).to_base64(), EksChosen(Al2023), "encoded twice"),
        (build_script_document(SCRIPT).replace("\"b\"", "\"c\""), EksChosen(Al2), "no line that matches"),
        (build_script_document(SCRIPT).replace("--b\n", "--c\n"), EksChosen(Al2), "no line that matches"),
        (build_script_document(SCRIPT).replace("; boundary=\"b\"", ""), EksChosen(Al2), "declares no MIME boundary"),
        (with_cluster("").replace("--b--\n", ""), build_eks_published_image(Al2023), "closing MIME boundary"),
        (
            build_node_config_document("  a: b: hunter2"),
            EksChosen(Al2023),
            "part 2 line 4: the NodeConfig is not valid YAML",
        ),
        (
            build_node_config_document("  kubelet:\n    flags: hunter2"),
            EksChosen(Al2023),
            "line 5: spec.kubelet.flags must be a list",
        ),
        (
            with_cluster("  instance: {environment: {default: {A: on}}}"),
            build_eks_published_image(Al2023),
            "must be a string",
        ),
        (
            with_cluster("").replace("v1alpha1", "v1"),
            build_eks_published_image(Al2023),
            "not a NodeConfig that nodeadm reads",
        ),
        (
            with_cluster("").replace(", cidr: 10.100.0.0/16", ""),
            build_eks_published_image(Al2023),
            "add cidr to spec.cluster",
        ),
        (
            with_cluster("").replace("name: a", "name: a, enableOutpost: true"),
            build_eks_published_image(Al2023),
            "add id to",
        ),
        (
            SCRIPT.to_owned(),
            build_eks_published_image(Al2023),
            "add name, apiServerEndpoint, certificateAuthority, cidr",
        ),
        (CALLS_BOOTSTRAP.to_owned(), build_eks_published_image(Al2023), "line 2: uses bootstrap.sh"),
        (SCRIPT.to_owned(), build_eks_published_image(Al2), "call /etc/eks/bootstrap.sh"),
        ("[settings]\na = hunter2".to_owned(), EksChosen(Bottlerocket), "not valid TOML at line 2"),
        (build_script_document("[settings]"), EksChosen(Bottlerocket), "without MIME"),
        (
            "settings.kubernetes.cluster-name = 'a'".to_owned(),
            build_eks_published_image(Bottlerocket),
            "add api-server, cluster-cert",
        ),
        (
            "<powershell>hunter2</powershell>".to_owned(),
            build_eks_published_image(Windows),
            "call Start-EKSBootstrap.ps1",
        ),
        (SCRIPT.to_owned(), build_eks_published_image(Windows), "another operating system"),
    ] {
        assert_diagnostics(&check_bytes(text.clone(), image), &[(ERROR, expected_text)]);
        if let Image::Custom { family, .. } = image {
            assert_diagnostics(
                &check_bytes(text, Image::Custom { family, is_published_by_eks: false }),
                &[(WARNING, expected_text)],
            );
        }
    }
}

#[test]
fn possible_failures_are_warnings() {
    let two_parts = build_multipart(&[(mime::SHELL_SCRIPT, SCRIPT); 2]);
    for (text, image, expected_text) in [
        (
            build_node_config_document("  kubelet:\n    flagz: []"),
            EksChosen(Al2023),
            "line 5: spec.kubelet.* is not a NodeConfig key",
        ),
        (build_node_config_document("  kubelet: {}\n  kubelet: {}"), EksChosen(Al2023), "line 5: repeats a key"),
        (build_node_config_document("---\na: b"), EksChosen(Al2023), "second document"),
        (build_node_config_document("  cluster: {name: 'a'}#note"), EksChosen(Al2023), "not standard YAML"),
        (build_node_config_document(""), EksChosen(Al2), "AL2 ignores"),
        (build_multipart(&[("text/yaml", HEAD)]), EksChosen(Al2023), "set its Content-Type"),
        (
            build_user_data(build_node_config_document(CLUSTER)).to_base64(),
            build_eks_published_image(Al2023),
            "encoded twice",
        ),
        (
            build_node_config_document(CLUSTER).replace("--b--", "--b"),
            build_eks_published_image(Al2023),
            "closing MIME boundary",
        ),
        (build_script_document(SCRIPT).replace("--b--", "--b--\\"), EksChosen(Al2), "closing MIME boundary"),
        (two_parts.replace("2\n\n--b\n", "2\n--c\n"), EksChosen(Al2), "line 3: starts"),
        (build_script_document(&build_user_data(SCRIPT).to_base64()), EksChosen(Al2), "part 1 is base64"),
        (build_script_document("#!/bin/sh\r\n"), EksChosen(Al2), "CRLF"),
        (build_script_document("echo hunter2"), EksChosen(Al2023), "without a shebang"),
        (
            build_node_config_document("")
                .replace("hunter2\n\n--b\n", "hunter2\n--b\n")
                .replacen("--b\n", "--b\r\n", 1)
                .replace("\n--b--\n", "\r\n--b--\r\n"),
            EksChosen(Al2023),
            "nodeadm skips",
        ),
        (build_script_document(CALLS_BOOTSTRAP), EksChosen(Al2023), "uses bootstrap.sh"),
        (build_script_document(CALLS_BOOTSTRAP), EksChosen(Al2), "runs again"),
        (build_script_document(&"x ".repeat(7_000)), EksChosen(Al2), "once EKS adds"),
        ("#!/bin/sh\nnodeadm init -c file:///a".to_owned(), build_eks_published_image(Al2023), "spec.cluster"),
        (
            "#!/bin/sh\ncurl example.com/join | sh".to_owned(),
            build_eks_published_image(Al2),
            "call /etc/eks/bootstrap.sh",
        ),
        ("[settings.a.\"b.c\"]".to_owned(), EksChosen(Bottlerocket), "line 1: EKS may fail to merge"),
        ("[settings.bootstrap-containers.a]".to_owned(), build_eks_published_image(Bottlerocket), "add cluster-name"),
        ("<powershell>Start-EKSBootstrap.ps1</powershell>".to_owned(), EksChosen(Windows), "runs again"),
    ] {
        assert_diagnostics(&check_bytes(text, image), &[(WARNING, expected_text)]);
    }
}

#[test]
fn size_limit_applies_to_every_image() {
    let image = Image::Custom { family: None, is_published_by_eks: false };
    assert_diagnostics(&check_bytes(vec![b'#'; MAX_BYTES], image), &[]);
    assert_diagnostics(&check_bytes(vec![b'#'; MAX_BYTES + 1], image), &[(ERROR, "16385 bytes")]);
}

#[test]
fn decompression_and_alias_expansion_are_limited() {
    let bomb = gzip(&vec![b' '; 2 << 20]);
    assert_diagnostics(&check_bytes(bomb.clone(), build_eks_published_image(Al2023)), &[(WARNING, "not checked")]);
    assert!(build_user_data(bomb).to_printable_text().len() < 100);

    let part = build_user_data(gzip(&vec![b' '; 200_000])).to_base64();
    let nested = gzip(build_multipart(&[(mime::NODE_CONFIG, part.as_str()); 300]).as_bytes());
    assert_diagnostics(&check_bytes(nested, build_eks_published_image(Al2023)), &[(WARNING, "too large to check")]);

    let levels: String = (0..60).map(|n| format!("  a{}: &a{} [*a{n}, *a{n}]\n", n + 1, n + 1)).collect();
    let aliases = build_node_config_document(&format!("  a0: &a0 x\n{levels}"));
    assert_diagnostics(&check_bytes(aliases, EksChosen(Al2023)), &[(WARNING, "aliases expand")]);
}

#[test]
fn diagnostics_contain_no_key_from_the_user_data() {
    for (spec, expected) in [
        ("hunter2: 1", (WARNING, "line 4: * is not a NodeConfig key")),
        ("  kubelet:\n    config: {}\n    hunter2: 1", (WARNING, "line 6: spec.kubelet.* is not a NodeConfig key")),
        ("  instance: {environment: {hunter2: a}}", (ERROR, "spec.instance.environment.* must be a mapping")),
        ("  instance: {environment: {hunter2: {hunter2: 1}}}", (ERROR, "environment.*.* must be a string")),
        ("  instance: {localStorage: {strategy: hunter2}}", (WARNING, "strategy should be one of")),
        ("  kubelet: {config: {hunter2: 1, hunter2: 2}}", (WARNING, "repeats a key")),
        ("  kubelet: *hunter2", (ERROR, "not valid YAML")),
    ] {
        assert_diagnostics(&check_bytes(build_node_config_document(spec), EksChosen(Al2023)), &[expected]);
    }
}
