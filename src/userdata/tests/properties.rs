use crate::util::yaml;
use proptest::{
    collection, option,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::json;

use super::*;

fn build_config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Text made of tokens that have a special meaning in one of the formats.
fn any_special_text() -> impl Strategy<Value = String> {
    let words: Vec<String> =
        "--//|--//--|\n|\r\n|\r|\t| |#|#!|: |- |'|\"|\\|on|No|0644|1e3|~|<<|\u{85}|\u{2028}|\u{feff}|İ|\0|<powershell>|\
         </powershell>|[settings]|Content-Type: multipart/mixed; boundary=|&a |*a|{|["
            .split('|')
            .map(str::to_owned)
            .collect();
    collection::vec(prop_oneof![4 => select(words), 1 => ".{0,4}"], 0..8).prop_map(|words| words.concat())
}

fn any_registration() -> impl Strategy<Value = NodeRegistration> {
    let taints = collection::vec("[a-z./]{1,9}(=[a-z]{0,3})?:NoSchedule", 0..3);
    (option::of(any_special_text()), option::of("SPOT"), option::of("[a-z_]{1,70}"), taints).prop_map(
        |(image, capacity_type, nodegroup, taints)| NodeRegistration { image, capacity_type, nodegroup, taints },
    )
}

fn run_all_operations(data: &UserData, family: Family) {
    check_user_data(Some(data), &Image::EksChosen(family));
    check_user_data(Some(data), &Image::Custom { family: Some(family), is_published_by_eks: true });
    let user_built = check_user_data(Some(data), &Image::Custom { family: None, is_published_by_eks: false });
    assert!(user_built.iter().all(|diagnostic| diagnostic.reason == WARNING));
    check_cluster_details(data, &Image::Custom { family: Some(family), is_published_by_eks: true }, &build_cluster());
    assert!(!data.to_printable_text().contains('\x1b'));
    assert_eq!(
        read_registration_taints(&rewrite_registration(data, &build_registration())).is_some(),
        read_registration_taints(data).is_some()
    );
    for fragments in [
        build_script_fragments("true"),
        UserDataFragments { bottlerocket: Some("settings.a = 1"), ..UserDataFragments::default() },
    ] {
        let _ = render(Some(family), RenderBase::Bootstrap(data), &fragments);
    }
}

proptest! {
    #![proptest_config(build_config())]

    #[test]
    fn rewriting_the_registration_equals_rendering_again(
        family in select(&FAMILIES[..]), text in any_special_text(),
        first in any_registration(), second in any_registration(),
    ) {
        let text = format!("echo {text}");
        let fragments =
            if family == Family::Bottlerocket { UserDataFragments::default() } else { build_script_fragments(&text) };
        let build = |registration| {
            let cluster = build_cluster();
            let joined = render(Some(family), RenderBase::Join(&cluster, registration), &fragments).unwrap().unwrap();
            render(Some(family), RenderBase::Bootstrap(&joined), &fragments).unwrap().unwrap()
        };
        prop_assert_eq!(rewrite_registration(&build(&first), &second), build(&second));
        let taints = matches!(family, Family::Al2 | Family::Al2023).then(|| first.taints.clone());
        prop_assert_eq!(read_registration_taints(&build(&first)), taints);
    }

    #[test]
    fn strings_round_trip_through_yaml(key in any_special_text(), text in any_special_text()) {
        let value = json!({&key: [&text, [&text, {}], {&text: &key, "n": 1.5}]});
        let written = yaml::write(&value, 0);
        prop_assert_eq!(&yaml::Reader::new(&written, 0).next_document().unwrap().unwrap().value, &value);
        prop_assert_eq!(serde_yaml::from_str::<Value>(&written).unwrap(), value);
    }

    #[test]
    fn arbitrary_input_never_panics(
        family in select(&FAMILIES[..]), bytes in any::<Vec<u8>>(), text in any_special_text(),
    ) {
        for bytes in [gzip(&bytes), bytes, text.clone().into_bytes()] {
            run_all_operations(&build_user_data(bytes), family);
        }
        let settings = UserDataFragments { bottlerocket: Some(&text), ..UserDataFragments::default() };
        for fragments in [build_script_fragments(&text), settings] {
            let _ = render(Some(family), RenderBase::Join(&build_cluster(), &build_registration()), &fragments);
        }
    }

    #[test]
    fn corrupted_output_never_panics(
        family in select(&FAMILIES[..]),
        edits in collection::vec((any::<Index>(), 0..30usize, any_special_text()), 1..4),
    ) {
        let (cluster, registration) = (build_cluster(), build_registration());
        let base = RenderBase::Join(&cluster, &registration);
        let whole = render(Some(family), base, &UserDataFragments::default()).unwrap().unwrap();
        let mut bytes = whole.as_bytes().to_vec();
        for (position, length, text) in edits {
            let start = position.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + length), text.into_bytes());
        }
        run_all_operations(&build_user_data(bytes), family);
    }
}
