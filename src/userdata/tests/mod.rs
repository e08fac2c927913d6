mod check;
mod eksconfig;
mod nodeadm_mime;
mod properties;
mod render;
mod values;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use flate2::{Compression, write::GzEncoder};
use serde_json::Value;

use super::*;
use crate::api::eksconfig_spec::NodeConfigFragment;

const FAMILIES: [Family; 4] = [Family::Al2, Family::Al2023, Family::Bottlerocket, Family::Windows];
/// Included in invalid input, to check that no diagnostic repeats it.
const SECRET: &str = "hunter2";

fn build_cluster() -> ClusterJoin {
    ClusterJoin {
        name: "demo".into(),
        endpoint: "https://demo.eks.example".into(),
        certificate_authority: "Y2VydGlmaWNhdGU=".into(),
        service_cidr: "172.20.0.0/16".parse().unwrap(),
    }
}

fn build_registration() -> NodeRegistration {
    NodeRegistration {
        image: Some("ami-0123456789abcdef0".into()),
        capacity_type: Some("ON_DEMAND".into()),
        nodegroup: Some("default_pool-0".into()),
        taints: vec!["example.com/gpu=true:NoSchedule".into(), "spot:NoExecute".into()],
    }
}

fn build_script_fragments(script: &str) -> UserDataFragments<'_> {
    UserDataFragments { script: Some(script), ..UserDataFragments::default() }
}

fn build_node_config_fragment(value: Value) -> NodeConfigFragment {
    serde_json::from_value(value).unwrap()
}

fn build_user_data(text: impl Into<Vec<u8>>) -> UserData {
    UserData::new(text.into())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Each diagnostic must match its expectation: a reason, and a substring of `field: message`.
#[track_caller]
fn assert_diagnostics(diagnostics: &[Diagnostic], expected: &[(Reason, &str)]) {
    let line = Diagnostic::to_string;
    let matches = |(diagnostic, (reason, expected_text)): (&Diagnostic, &(Reason, &str))| {
        diagnostic.reason == *reason && line(diagnostic).contains(expected_text) && !line(diagnostic).contains(SECRET)
    };
    let all_match = diagnostics.len() == expected.len() && diagnostics.iter().zip(expected).all(matches);
    assert!(all_match, "expected {expected:?}, found {diagnostics:#?}");
}

/// The content type and decoded body of each part, read the way cloud-init reads them: by Python's `email`.
fn parse_parts_with_python(data: &UserData) -> Vec<(String, String)> {
    const PROGRAM: &str = "
import email, json, sys
message = email.message_from_string(sys.stdin.buffer.read().decode())
assert message.is_multipart() and not any(part.defects for part in message.walk())
print(json.dumps([(p.get_content_type(), p.get_payload(decode=True).decode()) for p in message.get_payload()]))";
    let mut python = Command::new(std::env::var_os("SANDBOX_PYTHON").unwrap_or("python3".into()))
        .args(["-c", PROGRAM])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("these tests need Python 3, as python3 or in SANDBOX_PYTHON");
    python.stdin.take().unwrap().write_all(data.as_bytes()).unwrap();
    let output = python.wait_with_output().unwrap();
    assert!(output.status.success(), "Python rejected:\n{}", data.to_printable_text());
    serde_json::from_slice(&output.stdout).unwrap()
}
