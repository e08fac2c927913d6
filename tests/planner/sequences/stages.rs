//! Random sequences of events on the pools of a RolloutSequence. Each rollout is checked against what AWS really runs.

use crate::{
    aws::{Creator, MutationRecord, catalog::format_release},
    simulation::{PoolId, Simulation},
};
use ekspool::{
    api::{diagnostic::Reason, kind::Kind, names, status::ConditionType},
    model::{
        Tags,
        launch_template::LaunchTemplateData,
        mutation::AwsMutation,
        nodegroup::{Nodegroup, NodegroupState},
    },
};
use jiff::SignedDuration;
use serde_json::{Value, json};

/// Each pool with the index of its stage.
const POOLS: [(&str, usize); 5] = [("a", 0), ("b", 0), ("c", 1), ("d", 2), ("e", 2)];
const SOAK: SignedDuration = SignedDuration::from_mins(5);
const LIMITED_STAGE: usize = 2;
const SEQUENCES_PER_SCENARIO: usize = 4;
const MAX_ROUNDS_TO_CONVERGE: usize = 80;

struct StagedScenario {
    simulation: Simulation,
    /// The management cluster that has the pools.
    cluster_index: usize,
    template_id: String,
    /// The version that every pool is to be pinned to. `None` if the pools follow the latest one.
    pinned_version: Option<i64>,
    rollout_count: usize,
}

#[test]
fn rollouts_keep_the_order_of_the_stages() {
    for seed in sandbox::get_seed_range(12) {
        eprintln!("EKSPOOL_SEED={seed}");
        let mut scenario = StagedScenario::new(seed);
        for _ in 0..SEQUENCES_PER_SCENARIO {
            let simulation = &mut scenario.simulation;
            simulation.failure_percent = simulation.random.choice([0, 10, 40]).unwrap();
            simulation.aws.async_failure_count = simulation.random.choice([0, 0, 1, 4]).unwrap();
            for _ in 0..simulation.random.u8(1..=3) {
                scenario.cause_event();
                scenario.run_random_reconciles();
            }
            scenario.converge();
        }
        assert!(scenario.rollout_count >= POOLS.len(), "the scenario checked too few rollouts");
    }
}

impl StagedScenario {
    /// The two low bits of `seed` select the read lag, and whether the template version is pinned.
    fn new(seed: u64) -> Self {
        let mut simulation = Simulation::new(seed);
        simulation.aws.read_lag = SignedDuration::from_secs(if seed & 1 == 0 { 0 } else { 20 });
        let data = LaunchTemplateData::default();
        let template_id = simulation.aws.create_template("shared", &data, &Tags::new(), Creator::External).unwrap().id;
        let build_stage = |index: usize| {
            json!({
                "name": format!("stage-{index}"),
                "poolSelector": {"matchLabels": {"stage": index.to_string()}},
                "soak": format!("{SOAK:#}"),
                "maxConcurrent": (index == LIMITED_STAGE).then_some(1),
            })
        };
        let sequence = json!({"spec": {"stages": ([0, 1, 2].map(build_stage))}});
        for cluster in &mut simulation.clusters {
            cluster.create(&Kind::RolloutSequence.key("", "fleet"), sequence.clone());
        }
        let pinned_version = (seed & 2 != 0).then_some(1);
        let mut scenario = Self { simulation, cluster_index: 0, template_id, pinned_version, rollout_count: 0 };
        for (name, stage) in POOLS {
            scenario.apply_pool(name);
            let (id, labels) = (scenario.get_id(name), json!({"stage": stage.to_string()}));
            scenario.simulation.edit_cluster(&id).merge_patch(&id.key, &json!({"metadata": {"labels": labels}}));
        }
        scenario.converge();
        scenario
    }

    fn get_id(&self, name: &str) -> PoolId {
        PoolId::new(self.cluster_index, name)
    }

    fn apply_pool(&mut self, name: &str) {
        let follow = self.pinned_version.is_none().then_some("Latest");
        let spec = json!({
            "eksNodegroupName": name,
            "scaling": {"desiredSize": 1},
            "awsLaunchTemplate": {"id": self.template_id, "versionNumber": self.pinned_version, "follow": follow},
            "rollout": {"amiUpdates": "Automatic", "kubernetesUpdates": "Automatic"},
        });
        self.simulation.apply_standalone_pool(&self.get_id(name), &spec);
    }

    fn cause_event(&mut self) {
        let choice = self.simulation.random.u8(..6);
        self.simulation.trace.push(format!("event {choice}"));
        match choice {
            0 => self.simulation.aws.catalog.ami_build += 1,
            1 => self.simulation.aws.catalog.kubernetes.0 += 1,
            2 => self.move_pools(),
            _ => self.publish_template_version(),
        }
    }

    /// Pinned pools are edited in a random order, within the settle period and with reconciles in between.
    fn publish_template_version(&mut self) {
        let template = self.simulation.aws.edit_template(&self.template_id).unwrap();
        let version = template.add_version(LaunchTemplateData::default());
        let Some(pinned_version) = &mut self.pinned_version else { return };
        *pinned_version = version;
        let mut pools = POOLS;
        self.simulation.random.shuffle(&mut pools);
        for (name, _) in pools {
            self.apply_pool(name);
            self.reconcile(name);
            self.simulation.aws.advance_clock(self.simulation.random.i64(0..=2));
        }
    }

    /// As `clusterctl move`, which discards every status.
    fn move_pools(&mut self) {
        let source_uid = self.simulation.clusters[self.cluster_index].uid.clone();
        for (name, _) in POOLS {
            let source = self.get_id(name);
            let (mut manifest, target) = (self.simulation.export_pool(&source), source.to_other_cluster());
            manifest["status"] = Value::Null;
            manifest["metadata"]["annotations"][names::TAKE_OVER_FROM] = json!(source_uid);
            self.simulation.edit_cluster(&source).remove(&source.key);
            self.simulation.edit_cluster(&target).create(&target.key, manifest);
        }
        self.cluster_index = 1 - self.cluster_index;
        // A move back must not begin before this one has retagged the node groups.
        let failure_percent = std::mem::take(&mut self.simulation.failure_percent);
        self.simulation.aws.advance_clock(self.simulation.aws.read_lag.as_secs());
        POOLS.iter().rev().for_each(|(name, _)| self.reconcile(name));
        self.simulation.failure_percent = failure_percent;
    }

    fn run_random_reconciles(&mut self) {
        for _ in 0..self.simulation.random.u8(..40) {
            let random = &mut self.simulation.random;
            let (name, _) = random.choice(POOLS).unwrap();
            let seconds = random.choice([0, 1, 16, 16, 70, 200]).unwrap();
            self.simulation.writes_until_crash = random.choice([None, None, None, Some(1), Some(2), Some(3)]).unwrap();
            self.reconcile(name);
            self.simulation.writes_until_crash = None;
            self.simulation.aws.advance_clock(seconds);
        }
    }

    fn reconcile(&mut self, name: &str) {
        self.simulation.reconcile(&self.get_id(name));
        for record in std::mem::take(&mut self.simulation.aws.mutation_log) {
            self.check_order(&record);
        }
    }

    fn check_order(&mut self, MutationRecord { mutation, state_before, .. }: &MutationRecord) {
        let AwsMutation::UpdateNodegroupVersion(id, request) = mutation else { return };
        self.rollout_count += 1;
        let (_, stage) = POOLS.into_iter().find(|(name, _)| *name == id.name).unwrap();
        for (name, other_stage) in POOLS.into_iter().filter(|(name, _)| *name != id.name) {
            let other = state_before.find_nodegroup(name).unwrap();
            let context = format!("node group {} starts {request:?} while {name} is {other:?}", id.name);
            if other_stage < stage || (other_stage == stage && stage == LIMITED_STAGE) {
                assert_eq!(other.state, NodegroupState::Active, "{context}");
            }
            if other_stage < stage {
                let requested = (&request.template, request.version, &request.release);
                assert_eq!(requested, (&other.template, other.version, &other.release), "unproven: {context}");
                let has_rolled = !state_before.nodegroups[name].updates.is_empty();
                assert!(
                    !has_rolled || other.modified_at.unwrap() + SOAK <= self.simulation.aws.now,
                    "no soak: {context}"
                );
            }
        }
    }

    /// Reconciles without faults, the last stage first, until every pool runs the newest of everything.
    fn converge(&mut self) {
        self.simulation.trace.push("converge without faults".into());
        (self.simulation.failure_percent, self.simulation.aws.async_failure_count) = (0, 0);
        for _ in 0..MAX_ROUNDS_TO_CONVERGE {
            let write_count = self.simulation.write_count;
            for (name, _) in POOLS.into_iter().rev() {
                self.reconcile(name);
                self.retry_if_failed(name);
            }
            let are_all_up_to_date = POOLS.iter().all(|(name, _)| self.simulation.is_up_to_date(&self.get_id(name)));
            if are_all_up_to_date && self.simulation.write_count == write_count {
                return self.simulation.aws.state.list_nodegroups().for_each(|nodegroup| self.assert_newest(nodegroup));
            }
            self.simulation.aws.advance_clock(200);
        }
        panic!("the pools did not reach a steady state in {MAX_ROUNDS_TO_CONVERGE} rounds");
    }

    fn retry_if_failed(&mut self, name: &str) {
        let (id, now) = (self.get_id(name), self.simulation.aws.now.to_string());
        let stalled = self.simulation.get_pool(&id).status.find_true_condition(ConditionType::Stalled).cloned();
        if stalled.and_then(|condition| condition.parse_reason()) == Some(Reason::UpdateFailed) {
            self.simulation.edit_cluster(&id).annotate(&id.key, names::RETRY, Some(&now));
        }
    }

    fn assert_newest(&self, nodegroup: &Nodegroup) {
        let aws = &self.simulation.aws;
        let latest_version = aws.state.templates[&self.template_id].description.latest_version;
        assert_eq!(nodegroup.template.as_ref().map(|template| template.version), Some(latest_version));
        assert_eq!(nodegroup.version, Some(aws.catalog.kubernetes));
        assert!(aws.catalog.is_newest_build(nodegroup.release.as_ref().unwrap()), "{nodegroup:?}");
    }
}

#[test]
fn followers_wait_for_a_ready_node_on_the_first_stages_pin() {
    let mut scenario = StagedScenario::new(0);
    let catalog = &mut scenario.simulation.aws.catalog;
    let (old_release, pinned_release) = (format_release(catalog.kubernetes, 2), format_release(catalog.kubernetes, 3));
    catalog.ami_build = 4;
    let assert_releases_after = |scenario: &mut StagedScenario, round_count: usize, expected: &str| {
        for _ in 0..round_count {
            for (name, _) in POOLS {
                scenario.simulation.reconcile(&scenario.get_id(name));
            }
            scenario.simulation.aws.advance_clock(200);
        }
        for name in ["c", "d", "e"] {
            let nodegroup = scenario.simulation.aws.state.find_nodegroup(name).unwrap();
            assert_eq!(nodegroup.release.as_deref(), Some(expected), "node group {name}");
        }
    };
    let pin_first_stage = |scenario: &mut StagedScenario, size: i32| {
        let scaling = json!({"minSize": 0, "maxSize": 2, "desiredSize": size});
        let template = json!({"id": scenario.template_id, "follow": "Latest"});
        for name in ["a", "b"] {
            let spec = json!({
                "eksNodegroupName": name, "scaling": scaling, "awsLaunchTemplate": template, "amiVersion": pinned_release,
            });
            let id = scenario.get_id(name);
            scenario.simulation.apply_standalone_pool(&id, &spec);
        }
    };

    pin_first_stage(&mut scenario, 0);
    assert_releases_after(&mut scenario, 12, &old_release);
    let follower = scenario.simulation.get_pool(&scenario.get_id("c"));
    let warning = follower.status.find_true_condition(ConditionType::Warning).unwrap().message.clone().unwrap();
    assert!(warning.contains("is not followed, because stage stage-0 of sequence fleet"), "{warning}");

    // The workload cluster is unreachable, so the new nodes count only after `nodeReadyTimeout`, 15 minutes.
    pin_first_stage(&mut scenario, 1);
    assert_releases_after(&mut scenario, 4, &old_release);
    assert_releases_after(&mut scenario, 20, &pinned_release);

    let new_pool = scenario.get_id("f");
    scenario.apply_pool("f");
    let labels = json!({"metadata": {"labels": {"stage": "2"}}});
    scenario.simulation.edit_cluster(&new_pool).merge_patch(&new_pool.key, &labels);
    scenario.simulation.reconcile(&new_pool);
    assert_eq!(scenario.simulation.aws.state.find_nodegroup("f").unwrap().release, Some(pinned_release));
}
