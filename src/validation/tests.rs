use super::*;
use serde_json::{Value, json};

fn check_spec(spec: &Value) -> Vec<Diagnostic> {
    check_pool(&Pool::from_json(
        Kind::Pool,
        &json!({"metadata": {"namespace": "default", "name": "web"}, "spec": spec}),
    ))
}

fn build_template_spec(fields: Value) -> Value {
    json!({"awsLaunchTemplate": fields})
}

#[test]
fn each_invalid_spec_yields_one_error_on_its_field() {
    let build_hook_spec = |fields: Value| {
        let mut hook = json!({"name": "a", "lifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING"});
        json_patch::merge(&mut hook, &fields);
        json!({"lifecycleHooks": [hook]})
    };
    let build_taint = |effect: &str| json!({"key": "a", "effect": effect});
    for (spec, field) in [
        (json!({"eksNodegroupName": "-web"}), "eksNodegroupName"),
        (json!({"version": "1.34"}), "version"),
        (json!({"eksClusterName": "demo", "version": "latest"}), "version"),
        (json!({"eksClusterName": "demo", "region": "evil.example/x1"}), "region"),
        (json!({"scaling": {"minSize": -1}}), "scaling.minSize"),
        (json!({"scaling": {"minSize": 0, "maxSize": 0}}), "scaling.maxSize"),
        (json!({"eksClusterName": "demo", "scaling": {"maxSize": 2, "desiredSize": 3}}), "scaling.desiredSize"),
        (json!({"eksClusterName": "demo", "scaling": {"maxSize": 2, "initialSize": 3}}), "scaling.initialSize"),
        (json!({"eksClusterName": "demo", "scaling": {"initialSize": -1}}), "scaling.initialSize"),
        (json!({"scaling": {"initialSize": 1}}), "scaling.initialSize"),
        (json!({"instanceType": "a", "instanceTypes": ["b"]}), "instanceType"),
        (json!({"amiType": "CUSTOM"}), "amiType"),
        (json!({"capacityType": "capacityBlock"}), "capacityType"),
        (json!({"roleName": "arn:aws:iam::1:role/a"}), "roleName"),
        (
            json!({"remoteAccess": {"public": true, "sourceSecurityGroups": ["sg-1"]}}),
            "remoteAccess.sourceSecurityGroups",
        ),
        (json!({"updateConfig": {"maxUnavailable": 1, "maxUnavailablePercentage": 1}}), "updateConfig.maxUnavailable"),
        (json!({"labels": {"a": ""}}), "labels[a]"),
        (json!({"labels": {"a": "b,c"}}), "labels[a]"),
        (json!({"labels": {"node-role.kubernetes.io/web": "a"}}), "labels[node-role.kubernetes.io/web]"),
        (json!({"labels": {"eks.amazonaws.com/nodegroup": "a"}}), "labels[eks.amazonaws.com/nodegroup]"),
        (json!({"taints": [build_taint("NoSchedule"), build_taint("no-schedule")]}), "taints"),
        (json!({"additionalTags": {"AWS:x": ""}}), "additionalTags[AWS:x]"),
        (json!({"additionalTags": {"ekspool.dev/owner": "a/b"}}), "additionalTags[ekspool.dev/owner]"),
        (json!({"rollout": {"amiUpdates": "Automatic"}, "amiVersion": "1.34.1-20260101"}), "rollout.amiUpdates"),
        (build_hook_spec(json!({"heartbeatTimeout": "3h"})), "lifecycleHooks[0].heartbeatTimeout"),
        (build_hook_spec(json!({"roleARN": "arn:a"})), "lifecycleHooks[0].roleARN"),
        (build_hook_spec(json!({"name": "Launch-LC-Hook"})), "lifecycleHooks[0].name"),
        (json!({"awsLaunchTemplate": {}, "remoteAccess": {}}), "remoteAccess"),
        (build_template_spec(json!({"id": "web"})), "awsLaunchTemplate.id"),
        (
            build_template_spec(json!({"id": "lt-1", "versionNumber": 1, "follow": "Latest"})),
            "awsLaunchTemplate.follow",
        ),
        (
            build_template_spec(json!({"id": "lt-1", "enclaveOptions": {"enabled": false}})),
            "awsLaunchTemplate.enclaveOptions",
        ),
        (build_template_spec(json!({"id": "lt-1", "userData": {"script": "true"}})), "awsLaunchTemplate.userData"),
        (build_template_spec(json!({"iamInstanceProfile": "nodes"})), "awsLaunchTemplate.iamInstanceProfile"),
        (json!({"instanceTypes": ["a"], "awsLaunchTemplate": {"instanceType": "a"}}), "awsLaunchTemplate.instanceType"),
        (json!({"amiVersion": "1.34.1", "awsLaunchTemplate": {"ami": {"id": "ami-1"}}}), "amiVersion"),
        (
            build_template_spec(json!({"spotMarketOptions": {"maxPrice": "1"}})),
            "awsLaunchTemplate.spotMarketOptions.maxPrice",
        ),
        (
            build_template_spec(json!({"nonRootVolumes": [{"size": 8}]})),
            "awsLaunchTemplate.nonRootVolumes[0].deviceName",
        ),
        (build_template_spec(json!({"rootVolume": {"size": 8, "type": "io2"}})), "awsLaunchTemplate.rootVolume.iops"),
        (
            build_template_spec(json!({"userData": {"script": "true", "secretRef": {"name": "a"}}})),
            "awsLaunchTemplate.userData.secretRef",
        ),
        (
            build_template_spec(json!({"instanceMetadataOptions": {"instanceMetadataTags": "enabled"}})),
            "awsLaunchTemplate.instanceMetadataOptions.instanceMetadataTags",
        ),
        (json!({"diskSize": "large"}), "diskSize"),
        (json!({"amiVersion": "1.34.0\u{1b}[2J"}), "amiVersion"),
        (json!({"instanceTypes": ["m5.large\n"]}), "instanceTypes[0]"),
        (json!({"roleName": "nodes\n"}), "roleName"),
        (build_template_spec(json!({"sshKeyName": "ops\r"})), "awsLaunchTemplate.sshKeyName"),
    ] {
        let fields: Vec<_> = check_spec(&spec)
            .into_iter()
            .filter(Diagnostic::is_error)
            .map(|error| error.field.unwrap().to_string())
            .collect();
        assert_eq!(fields, [format!("spec.{field}")], "{spec}");
    }
}

#[test]
fn valid_specs_yield_no_diagnostic() {
    for spec in [
        json!({}),
        build_template_spec(json!({"userData": {"script": "echo a\n\techo b"}})),
        build_template_spec(json!({"id": "lt-1", "ami": {}, "sshKeyName": "", "nonRootVolumes": []})),
        build_template_spec(json!({"rootVolume": {"size": 20, "type": "gp3a", "iops": 4000, "throughput": 200}})),
        json!({"amiType": "BOTTLEROCKET_x86_64", "diskSize": 10}),
        json!({"instanceType": "a", "awsLaunchTemplate": {"id": "lt-1"}}),
        json!({"capacityType": "onDemand", "awsLaunchTemplate": {"marketType": "Spot"}}),
        json!({"labels": {"node.kubernetes.io/pool": "a", "cluster.x-k8s.io/name": "a", "topology.kubernetes.io/zone": "a"}}),
    ] {
        assert_eq!(check_spec(&spec), [], "{spec}");
    }
}

#[test]
fn unknown_fields_yield_only_warnings() {
    let diagnostics =
        check_spec(&json!({"novel": true, "taints": [{"key": "a", "effect": "NoSchedule", "until": ""}]}));
    let mut fields: Vec<_> = diagnostics.iter().map(|warning| warning.field.as_ref().unwrap().as_str()).collect();
    fields.sort_unstable();
    assert_eq!(
        (diagnostics.iter().any(Diagnostic::is_error), fields),
        (false, vec!["spec.novel", "spec.taints[0].until"])
    );
}

#[test]
fn parse_error_does_not_quote_user_data() {
    assert!(!format!("{:?}", check_spec(&build_template_spec(json!({"userData": "hunter2"})))).contains("hunter2"));
}

#[test]
fn tag_limit_depends_on_the_template_mode() {
    for (mut spec, limit) in
        [(json!({}), 45), (build_template_spec(json!({"id": "lt-1"})), 45), (build_template_spec(json!({})), 44)]
    {
        for (tag_count, expected_error_count) in [(limit, 0), (limit + 1, 1)] {
            spec["additionalTags"] = (0..tag_count).map(|index| (format!("tag-{index}"), "a")).collect();
            assert_eq!(check_spec(&spec).len(), expected_error_count, "{tag_count} tags");
        }
    }
}
