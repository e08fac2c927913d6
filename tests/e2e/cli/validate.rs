use super::{plan::build_machine_pool, run_offline, to_yaml_stream};
use crate::environment::{POOL, assert_contains_all, cli::CommandOutput, merge_json};
use serde_json::{Value, json};
use std::{env, fs, path::PathBuf};

const POOL_HEADER: &str =
    "apiVersion: infrastructure.cluster.x-k8s.io/v1beta2\nkind: AWSManagedMachinePool\nmetadata:\n  name: web\n";
const INVALID_SPEC: &str = "spec:
  eksClusterName: demo
  version: 1.30
  capacityType: SPOT
  instanceTyp: t3.large
  scaling:
    minSize: 4
    maxSize: \"3\"
  updateConfig:
    maxUnavailable: 101
  taints:
    - key: a
    - key: not a key
      effect: NoSchedule
";

async fn run_validate(text: impl AsRef<[u8]>) -> CommandOutput {
    run_offline(&["validate", "-f", "-"], text).await
}

/// Returns each diagnostic's field and message, which do not depend on the file's layout.
async fn list_diagnostics(text: impl AsRef<[u8]>) -> Vec<String> {
    let diagnostics = run_offline(&["validate", "-o", "json", "-f", "-"], text).await.parse_json();
    let mut lines: Vec<_> = diagnostics
        .as_array()
        .unwrap()
        .iter()
        .map(|diagnostic| format!("{} {}", diagnostic["field"], diagnostic["message"]))
        .collect();
    lines.sort();
    lines
}

#[tokio::test]
async fn every_error_is_reported_with_its_line_number() {
    let output = run_validate(format!("{POOL_HEADER}{INVALID_SPEC}")).await.assert_exit_code(1);
    let expected = [
        "<stdin>:7: error: spec.version: must be a string, but YAML parses this value as a number or a boolean: quote it, as in \"1.30\"",
        "<stdin>:8: error: spec.capacityType: is not a known value: did you mean spot?",
        "<stdin>:9: error: spec.instanceTyp: is not a known field: did you mean instanceType?",
        "<stdin>:11: error: spec.scaling.minSize: 4 is greater than maxSize 3",
        "<stdin>:12: error: spec.scaling.maxSize: must be a 32-bit integer: remove the quotes",
        "<stdin>:14: error: spec.updateConfig.maxUnavailable: must be at most 100, not 101",
        "<stdin>:16: error: spec.taints[0].effect: is required",
        "<stdin>:17: error: spec.taints[1].key: \"not a key\" is not a valid taint key",
    ];
    assert_contains_all(&output.stderr, &expected);
    assert_eq!((output.stderr.lines().count(), output.stdout.as_str()), (expected.len(), ""));
}

#[tokio::test]
async fn encodings_and_yaml_variants_give_the_same_diagnostics() {
    for (spec, expected_count) in [("spec:\n  eksClusterName: demo\n  labels: {a: b}\n", 0), (INVALID_SPEC, 8)] {
        let plain = format!("{POOL_HEADER}{spec}");
        let expected = list_diagnostics(&plain).await;
        assert_eq!(expected.len(), expected_count);
        let item = plain.replace('\n', "\n  ");
        let exported =
            "  name: web\n  uid: 1f\n  resourceVersion: \"7\"\n  creationTimestamp: null\n  managedFields: [{}]\n";
        let variants = [
            plain.replace('\n', "\r\n").into_bytes(),
            format!("\u{feff}{plain}").into_bytes(),
            format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            format!("# pools\n---\n{}---\n", plain.replace('\n', " # note\n\n")).into_bytes(),
            format!("apiVersion: v1\nkind: List\nitems:\n- {item}").into_bytes(),
            format!("{}status: {{ready: true}}\n", plain.replace("  name: web\n", exported)).into_bytes(),
            plain
                .replace("  name: web\n", "  name: web\n  labels: &shared {eksClusterName: demo}\n")
                .replace("\n  eksClusterName: demo\n", "\n  <<: *shared\n")
                .into_bytes(),
        ];
        for variant in variants {
            assert_eq!(list_diagnostics(&variant).await, expected, "{}", String::from_utf8_lossy(&variant));
        }
    }
}

#[tokio::test]
async fn directories_are_read_and_other_kinds_are_skipped() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("prod")).unwrap();
    fs::write(directory.path().join("prod/web.yaml"), POOL_HEADER).unwrap();
    fs::write(directory.path().join("map.yml"), "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: 1}\n").unwrap();
    for (name, text) in [("renovate.json", r#"{"extends": []}"#), ("kustomization.yaml", "resources: [prod]")] {
        fs::write(directory.path().join(name), text).unwrap();
        run_offline(&["validate", "-f", directory.path().join(name).to_str().unwrap()], "").await.assert_exit_code(1);
    }
    let args = ["validate", "-R", "-f", directory.path().to_str().unwrap()];
    assert_eq!(
        run_offline(&args, "").await.assert_exit_code(0).stdout,
        "1 valid object, 0 warnings, 1 of other kinds skipped\n"
    );

    fs::write(directory.path().join("broken.yaml"), "a: [").unwrap();
    fs::write(directory.path().join("old.yaml"), POOL_HEADER.replace("v1beta2", "v1beta1")).unwrap();
    fs::write(directory.path().join("typo.yaml"), format!("{}spec: {{}}", POOL_HEADER.replace("kind:", "Kind:")))
        .unwrap();
    let expected =
        ["typo.yaml:", "broken.yaml:", "invalid YAML", "old.yaml:1: error: apiVersion:", "v1beta1 is not served"];
    assert_contains_all(&run_offline(&args, "").await.assert_exit_code(1).stderr, &expected);
}

#[tokio::test]
async fn duplicates_and_replicas_outside_the_limits_are_rejected() {
    let pool = POOL.build_object("web", json!({"spec": {"scaling": {"minSize": 2, "maxSize": 5}}}));
    let build_owner = |replicas| build_machine_pool("web", replicas, json!({"dataSecretName": ""}));
    let set_metadata = |object, metadata| merge_json(object, json!({"metadata": metadata}));
    let autoscaled = json!({"annotations": {"cluster.x-k8s.io/replicas-managed-by": "external-autoscaler"}});
    for (second_object, expected_error) in [
        (pool.clone(), Some("metadata.name: AWSManagedMachinePool web is already defined at <stdin>:")),
        (set_metadata(pool.clone(), json!({"namespace": "other"})), None),
        (build_owner(6), Some("spec.replicas: 6 is above spec.scaling.maxSize of pool web, 5 (<stdin>:")),
        (build_owner(1), Some("spec.replicas: 1 is below spec.scaling.minSize of pool web, 2")),
        (
            merge_json(build_owner(1), json!({"spec": {"replicas": "6"}})),
            Some("spec.replicas: must be a 32-bit integer"),
        ),
        (build_owner(5), None),
        (set_metadata(build_owner(6), autoscaled), None),
        (set_metadata(build_owner(6), json!({"namespace": "other"})), None),
    ] {
        let output = run_validate(to_yaml_stream(&[pool.clone(), second_object])).await;
        let stderr = output.assert_exit_code(expected_error.is_some().into()).stderr;
        assert_contains_all(&stderr, expected_error.as_slice());
    }
}

#[tokio::test]
async fn each_of_many_errors_in_one_object_has_its_line() {
    const ENTRY_COUNT: usize = 5000;
    let entries: String =
        (0..ENTRY_COUNT).map(|index| format!("    a.{index}: {index}\n    b.{index}: not valid\n")).collect();
    let stderr = run_validate(format!("{POOL_HEADER}spec:\n  labels:\n{entries}")).await.assert_exit_code(1).stderr;
    let label_errors: Vec<_> = stderr.lines().filter(|line| line.contains("spec.labels[")).collect();
    assert_eq!(label_errors.len(), 2 * ENTRY_COUNT);
    for (index, line) in label_errors.into_iter().enumerate() {
        let expected = format!("<stdin>:{}: error: spec.labels[{}.{}]", index + 7, ["a", "b"][index % 2], index / 2);
        assert!(line.starts_with(&expected), "{line:?} does not start with {expected:?}");
    }
}

#[tokio::test]
async fn user_data_is_never_printed_and_control_characters_are_escaped() {
    let config = "apiVersion: bootstrap.cluster.x-k8s.io/v1beta2\nkind: EKSConfigTemplate\nmetadata: {name: web}\n\
        spec: {template: {spec: {nodeType: al2023, preBootstrapCommands: hunter2, containerRuntime: dockerd}}}\n";
    let pool =
        format!("{POOL_HEADER}spec:\n  awsLaunchTemplate: {{userData: {{script: [hunter2]}}}}\n  \"\\e[2J\": 1\n");
    let output = run_validate(format!("{config}---\n{pool}")).await.assert_exit_code(1);
    let fields = [
        "spec.template.spec.preBootstrapCommands",
        "spec.template.spec.containerRuntime",
        "userData.script",
        "\\u{1b}[2J",
    ];
    assert_contains_all(&output.stderr, &fields);
    assert!(!output.stderr.contains("hunter2") && !output.stderr.contains('\x1b'), "{}", output.stderr);
}

#[tokio::test]
async fn malformed_or_oversized_input_prints_one_error() {
    let alias_expansion: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{m}, *a{m}]\n", m = n - 1)).collect();
    for (input, message) in [
        (" ".repeat((64 << 20) + 1), "larger than 64 MiB"),
        (format!("a: {}", "[".repeat(100_000)), "nested more than 100 levels"),
        (format!("a0: &a0 x\n{alias_expansion}"), "expand to more than 1000000 values"),
        ("\0\u{1}".to_owned(), "not valid text"),
        ("# nothing\n".to_owned(), "contains no Kubernetes object"),
        ("apiVersion:\u{a0}v1".to_owned(), "no-break space"),
    ] {
        let output = run_validate(input).await.assert_exit_code(1);
        assert_contains_all(&output.stderr, &[message]);
        assert_eq!((output.stderr.lines().count(), output.stdout.as_str()), (1, ""));
    }
}

/// Validates the third-party manifests in the directory `SHARED_MANIFESTS`, or two built-in ones if that is unset.
#[tokio::test]
async fn third_party_manifests_pass_or_report_their_errors() {
    let fallback_directory = tempfile::tempdir().unwrap();
    fs::write(fallback_directory.path().join("plain.yaml"), POOL_HEADER).unwrap();
    fs::write(fallback_directory.path().join("v1alpha4.yaml"), POOL_HEADER.replace("v1beta2", "v1alpha4")).unwrap();
    let directory = env::var_os("SHARED_MANIFESTS").map_or(fallback_directory.path().to_owned(), PathBuf::from);
    let files: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        let name = file.file_name().unwrap().to_str().unwrap();
        let expected_fields = match name {
            _ if ["v1alpha", "v1beta1"].iter().any(|version| name.contains(version)) => json!(["apiVersion"]),
            _ if name.contains("unknown-fields") => json!(["spec.scaling.desiredSize", "spec.roleArn"]),
            _ => json!([]),
        };
        let output = run_offline(&["validate", "-o", "json", "-f", file.to_str().unwrap()], "").await;
        let diagnostics = output.parse_json();
        let errors = diagnostics.as_array().unwrap().iter().filter(|diagnostic| diagnostic["severity"] == "error");
        assert_eq!(
            errors.map(|diagnostic| diagnostic["field"].clone()).collect::<Value>(),
            expected_fields,
            "{name}: {diagnostics}"
        );
        output.assert_exit_code(i32::from(expected_fields != json!([])));
    }
}
