use serde_json::json;

use super::*;
use crate::api::eksconfig_spec::EksConfigSpec;

fn build_al2023_spec(mut fields: Value) -> EksConfigSpec {
    fields["nodeType"] = json!("al2023");
    serde_json::from_value(fields).unwrap()
}

fn build_secret_source(key: &str) -> Value {
    json!({"secret": {"name": "node", "key": key}})
}

fn build_full_spec() -> Value {
    json!({
        "nodeType": "al2023",
        "containerRuntime": "containerd",
        "kubeletExtraArgs": {"node-labels": "team=a", "--v": "2"},
        "dnsClusterIP": "fd00::53",
        "serviceIPV6Cidr": "fd00::/108",
        "useMaxPods": false,
        "nodeConfig": {"instance": {"localStorage": {"strategy": "RAID0"}}},
        "preBootstrapCommands": ["echo \"a: b\" # c", "yes"],
        "postBootstrapCommands": ["touch /run/joined"],
        "files": [
            {"path": "/etc/a", "owner": "root:root", "permissions": "0644", "append": true, "content": "on\n--//--\né"},
            {"path": "/etc/b", "contentFrom": build_secret_source("binary")},
            {"path": "/etc/c", "encoding": "base64", "content": "eA=="},
        ],
        "users": [{
            "name": "no", "gecos": "1:30", "groups": "wheel", "homeDir": "/home/no", "inactive": false,
            "shell": "/bin/sh", "passwdFrom": build_secret_source("hash"), "primaryGroup": "users",
            "lockPassword": false,
            "sudo": "ALL=(ALL) ALL", "sshAuthorizedKeys": ["ssh-ed25519 AAAA"],
        }],
        "diskSetup": {
            "partitions": [{"device": "/dev/xvdb", "layout": true, "overwrite": false, "tableType": "gpt"}],
            "filesystems": [{"device": "/dev/xvdb", "filesystem": "xfs", "label": "data", "extraOpts": ["-K"]}],
        },
        "mounts": [["LABEL=data", "/data", "xfs", "defaults", "0", "2"]],
        "ntp": {"enabled": true, "servers": ["time.example"]},
    })
}

#[test]
fn rendered_bytes_are_pinned() {
    let id = |key: &str| ("node".to_owned(), key.to_owned());
    let secrets = SecretValues::from([(id("binary"), vec![0xff, 0]), (id("hash"), b"$6$salt$hash\n".to_vec())]);
    assert_eq!(list_secret_references(&build_al2023_spec(build_full_spec())), [id("binary"), id("hash")]);
    for (name, fields, part_count) in [("minimal", json!({}), 1), ("every_field", build_full_spec(), 4)] {
        let data =
            render_eksconfig(&build_al2023_spec(fields), &secrets, &build_cluster(), &build_registration()).unwrap();
        assert_eq!(parse_parts_with_python(&data).len(), part_count);
        assert_diagnostics(
            &check_user_data(Some(&data), &Image::Custom { family: None, is_published_by_eks: true }),
            &[],
        );
        insta::assert_snapshot!(name, format!("{}\n{data:?}", data.to_printable_text()));
    }
}

#[test]
fn empty_values_render_like_unset_values() {
    let render = |fields| {
        render_eksconfig(&build_al2023_spec(fields), &SecretValues::new(), &build_cluster(), &build_registration())
            .unwrap()
    };
    let empty = json!({
        "files": [], "ntp": {}, "nodeConfig": {}, "dnsClusterIP": "", "useMaxPods": true, "postBootstrapCommands": [],
    });
    assert_eq!(render(empty), render(json!({})));
}

#[test]
fn invalid_fields_are_rejected_by_path() {
    let file = |mut fields: Value| {
        fields["path"] = json!("/a");
        json!({"files": [fields]})
    };
    for (fields, expected_text) in [
        (json!({"containerRuntime": "dockerd"}), "containerRuntime:"),
        (json!({"dockerConfigJson": SECRET}), "dockerConfigJson:"),
        (json!({"apiRetryAttempts": 3}), "apiRetryAttempts:"),
        (json!({"pauseContainer": {"accountNumber": "1", "version": "2"}}), "pauseContainer:"),
        (json!({"boostrapCommandOverride": SECRET}), "boostrapCommandOverride:"),
        (json!({"dnsClusterIP": SECRET}), "dnsClusterIP:"),
        (json!({"serviceIPV6Cidr": "10.0.0.0/8"}), "serviceIPV6Cidr:"),
        (json!({"kubeletExtraArgs": {"v=2": ""}}), "kubeletExtraArgs[v=2]:"),
        (json!({"nodeConfig": {"kubelt": {}}}), "nodeConfig.kubelt:"),
        (json!({"files": [{"path": "/a"}, {"path": "b"}]}), "files[1].path:"),
        (file(json!({"permissions": "rw"})), "files[0].permissions:"),
        (file(json!({"content": SECRET, "encoding": "base64"})), "files[0].content:"),
        (file(json!({"content": SECRET, "encoding": "gzip"})), "files[0].encoding:"),
        (
            file(json!({"content": SECRET, "contentFrom": build_secret_source("a")})),
            "contentFrom: cannot be set together with",
        ),
        (file(json!({"contentFrom": build_secret_source("a")})), "needs key a of Secret node"),
        (file(json!({"content": "x".repeat(MAX_BYTES)})), "at most 16384"),
        (
            json!({"users": [{"name": "a", "passwd": SECRET, "passwdFrom": build_secret_source("a")}]}),
            "users[0].passwdFrom:",
        ),
        (json!({"diskSetup": {"partitions": [{"device": "a", "layout": true, "tableType": "x"}]}}), "[0].tableType:"),
    ] {
        let result =
            render_eksconfig(&build_al2023_spec(fields), &SecretValues::new(), &build_cluster(), &build_registration());
        assert_diagnostics(&result.unwrap_err(), &[(ERROR, expected_text)]);
    }
    assert_diagnostics(
        &check_eksconfig(&build_al2023_spec(json!({"kubeletExtraArgs": {"a": "b c"}}))),
        &[(WARNING, "whitespace")],
    );
}

#[test]
fn only_node_config_is_checked_without_node_type() {
    let spec = serde_json::from_value(json!({"containerRuntime": "dockerd", "nodeConfig": {}})).unwrap();
    assert_diagnostics(&check_eksconfig(&spec), &[(ERROR, "nodeConfig: takes effect only with")]);
}

#[test]
fn spec_round_trips_without_defaults_and_redacts_debug_output() {
    assert_eq!(json!(build_al2023_spec(build_full_spec())), build_full_spec());
    assert_eq!(json!(EksConfigSpec::default()), json!({}));
    assert!(!json!(schemars::schema_for!(EksConfigSpec)).to_string().contains("\"default\":"));
    assert!(!format!("{:?}", build_al2023_spec(json!({"preBootstrapCommands": [SECRET]}))).contains(SECRET));
}
