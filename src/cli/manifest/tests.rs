use std::fs;

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::json;

use super::*;
use crate::util::yaml::MAX_NESTING;

fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Document>, ReadError> {
    parse::parse_file(file, bytes, parse::NonObjectPolicy::Reject)
}

const HEADER: &str = "apiVersion: v1\nkind: Pool\n";
const POOL: &str = "\
apiVersion: v1
kind: Pool
spec:
  version: 1.30
  labels:
    a.b/c: x
  taints:
    - key: a
    - key: b
      effect: NoSchedule
";

fn parse_values(bytes: impl AsRef<[u8]>) -> Vec<Value> {
    parse("f", bytes.as_ref()).unwrap().into_iter().map(|document| document.value).collect()
}

#[test]
fn equivalent_encodings_and_layouts_parse_identically() {
    let expected = parse_values(POOL);
    let indented = POOL.replace('\n', "\n  ");
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{POOL}").encode_utf16().flat_map(to_bytes).collect();
    let texts = [
        POOL.replace('\n', "\r\n"),
        format!("\u{feff}{POOL}"),
        format!("# note\n---\n---\n{}...\n---\n# end", POOL.replace('\n', " # note\n")),
        format!("{POOL}status: null\nmetadata:\n"),
        format!("apiVersion: v1\nkind: List\nitems:\n- {indented}"),
        format!("apiVersion: v1\nkind: PoolList\nitems:\n- {}", &indented[indented.find("spec").unwrap()..]),
        format!("apiVersion: v1\nkind: List\nitems: []\n---\n{POOL}"),
        expected[0].to_string(),
        format!("{:#}", expected[0]).replace("  ", "\t"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]) {
        assert_eq!(parse_values(&bytes), expected, "{}", String::from_utf8_lossy(&bytes));
    }
    assert!(parse_values("").is_empty());
}

#[test]
fn scalars_parse_as_in_kubectl() {
    for (yaml, expected) in [
        ("[yes, Off, y, 'on', yEs, !!str no]", json!([true, false, true, "on", "yEs", "no"])),
        ("[0644, 0o17, 0x1F, -0b11, 1_000, 089, +5]", json!([420, 15, 31, -3, 1000, 89, 5])),
        ("[1.30, 2.0, 1e3, .5, !!int '7']", json!([1.3, 2, 1000, 0.5, 7])),
        ("[1.2.3, 1:30, 2024-01-02, -inf, 0x, 10Gi]", json!(["1.2.3", "1:30", "2024-01-02", "-inf", "0x", "10Gi"])),
        ("[~, {a: null}, !!binary aGk=]", json!([null, {}, "hi"])),
        ("{on: a, 1: b, '<<': c}", json!({"true": "a", "1": "b", "<<": "c"})),
        ("[&a {p: 1, q: 1}, {<<: *a, p: 2, q: ~}]", json!([{"p": 1, "q": 1}, {"p": 2}])),
        ("{p: 0, <<: [{p: 1}, {p: 2, q: 2}]}", json!({"p": 1, "q": 2})),
        ("|\n  text", json!("text\n")),
    ] {
        assert_eq!(parse_values(format!("{HEADER}spec: {yaml}"))[0]["spec"], expected, "{yaml}");
    }
    assert_eq!(
        parse_values(r#"{"apiVersion":"a\/b","kind":"Pool","spec":"\ud83d\ude42"}"#),
        [json!({"apiVersion": "a/b", "kind": "Pool", "spec": "🙂"})]
    );
}

#[test]
fn fields_keep_their_line_and_source_text() {
    let pool = &parse("f", format!("{HEADER}---\n{POOL}").as_bytes()).unwrap()[1];
    for (field, line) in [
        ("", 4),
        ("spec", 6),
        ("spec.labels[a.b/c]", 9),
        ("spec.labels.a.b/c", 9),
        ("spec.taints[1]", 12),
        ("spec.taints[1].effect", 13),
        ("spec.taints[0].effect", 11),
        ("spec.taints[7]", 10),
        ("spec.versions", 6),
    ] {
        assert_eq!(pool.find_line(field), line, "{field}");
    }
    assert_eq!((pool.api_version(), pool.kind()), ("v1", "Pool"));
    assert_eq!((pool.find_scalar_text("spec.version"), pool.find_scalar_text("spec.version.x")), (Some("1.30"), None));

    let json = "{\"apiVersion\": \"v1\",\n\"kind\": \"Pool\"}\n";
    assert_eq!(parse("f", json.repeat(2).as_bytes()).unwrap()[1].find_line("kind"), 4);
    let list = b"apiVersion: v1\nkind: PoolList\nitems:\n- a: 1\n- a: 2\n  b: 3\n";
    assert_eq!(parse("f", list).unwrap()[1].find_line("b"), 6);
}

#[test]
fn bad_input_gets_one_message_with_its_line() {
    let build_nested = |depth, inner: &str| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
    let doubling: String = (0..60).map(|n| format!(", &a{} [*a{n}, *a{n}]", n + 1)).collect();
    for (body, expected) in [
        ("a: 1\nb: 2\na: 3".to_owned(), "f:5: duplicate key \"a\", first defined on line 3"),
        ("a: b: c".to_owned(), "f:3: invalid YAML"),
        ("a: {{ .Values.a }}".to_owned(), "f:3: invalid YAML: a key must be a string"),
        ("a: &a [*a]".to_owned(), "f:3: invalid YAML"),
        ("a: {<<: 1}".to_owned(), "f:3: invalid YAML: `<<` takes"),
        ("\0a: 1".to_owned(), "f:3: not valid text"),
        ("---\n- a".to_owned(), "f:4: not a Kubernetes object: `kind`"),
        ("---\napiVersion: v1\nkind: Pool.".to_owned(), "f:5: kind: \"Pool.\" must contain only"),
        ("---\napiVersion: v1\nkind: Ｐool".to_owned(), "f:5: kind: \"Ｐool\" must contain only"),
        ("---\nkind: Pool".to_owned(), "f:4: not a Kubernetes object: `apiVersion`"),
        (format!("a: {}", build_nested(MAX_NESTING, "")), "f:3: nested more than"),
        (format!("a: {}", build_nested(100_000, "")), "f:3: nested more than"),
        (format!("a: &a {}\nb: {}", build_nested(60, ""), build_nested(60, "*a")), "f:4: nested more than"),
        (format!("a: [&a0 x{doubling}]"), "f:3: anchors and aliases expand"),
        (format!("a: [&a {}{}]", "x".repeat(100_000), ", *a".repeat(1_000)), "f:3: anchors and aliases expand"),
    ] {
        let message = parse("f", format!("{HEADER}{body}").as_bytes()).unwrap_err().to_string();
        assert!(message.starts_with(expected), "{message}");
    }
    assert!(parse("f", format!("{HEADER}a: {}", build_nested(MAX_NESTING - 1, "")).as_bytes()).is_ok());
    assert_eq!(parse("f", b"a\n\xff").unwrap_err().location.line, Some(2));
    assert_eq!(
        parse("f", &vec![0; MAX_FILE_BYTES + 1]).unwrap_err().to_string(),
        "f: the file is larger than 64 MiB: split it"
    );
}

#[test]
fn directories_are_read_in_order_despite_invalid_files() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    for name in ["a", ".github", "empty"] {
        fs::create_dir(path(name)).unwrap();
    }
    for (name, text) in
        [("c.yml", HEADER), ("b.json", "{"), ("a/z.yaml", HEADER), (".github/ci.yml", "a"), ("d.md", "a")]
    {
        fs::write(path(name), text).unwrap();
    }
    let (documents, errors) = read_paths(&[path(""), path("c.yml"), path("missing.yaml"), path("empty")]);
    let get_file_name = |path: &Arc<str>| path.rsplit('/').next().unwrap().to_owned();
    assert_eq!(documents.iter().map(|document| get_file_name(&document.file)).collect::<Vec<_>>(), ["z.yaml", "c.yml"]);
    assert_eq!(
        errors.iter().map(|error| get_file_name(&error.location.file)).collect::<Vec<_>>(),
        ["b.json", "missing.yaml", "empty"]
    );
}

fn build_proptest_config() -> ProptestConfig {
    ProptestConfig { cases: 1_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(build_proptest_config())]

    #[test]
    fn arbitrary_bytes_never_panic(bytes in any::<Vec<u8>>(), text in "[ -~\n\té]{0,40}") {
        let _ = (parse("f", &bytes), parse("f", text.as_bytes()));
    }

    #[test]
    fn corrupted_manifests_never_panic(
        edits in proptest::collection::vec(
            (any::<Index>(), select("&a |*a|<<: |\n|---\n|- |? |: |[|]|{|}|\"|List|items: |!!int |0é|\t".split('|').collect::<Vec<_>>())),
            1..5,
        ),
        field in "(spec|taints|[.\\[\\]1é]){0,6}",
    ) {
        let mut bytes = POOL.as_bytes().to_vec();
        for (position, token) in edits {
            let start = position.index(bytes.len());
            bytes.splice(start..start, token.bytes());
        }
        for document in parse("f", &bytes).unwrap_or_default() {
            prop_assert!((1..=bytes.len()).contains(&document.find_line(&field)));
        }
    }
}
