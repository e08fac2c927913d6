//! The workloads that are moved.

use std::time::Duration;

use sandbox::workload::PodDelays;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ShapeName {
    Reference,
    ThreeNodes,
    SlowPods,
    TightBudget,
    Large,
}

/// A Deployment and its PodDisruptionBudget.
#[derive(Clone, Copy)]
pub struct Application {
    pub replicas: usize,
    pub max_unavailable: usize,
}

pub struct Shape {
    pub description: &'static str,
    pub node_count: usize,
    pub applications: Vec<Application>,
    pub pod_delays: PodDelays,
}

impl Shape {
    pub fn from_name(name: ShapeName) -> Self {
        let repeat = |count, replicas, max_unavailable| vec![Application { replicas, max_unavailable }; count];
        let (description, node_count, applications, start_seconds) = match name {
            ShapeName::Reference => ("30 nodes, 120 pods", 30, repeat(10, 12, 2), 6),
            ShapeName::ThreeNodes => ("3 nodes, 12 pods", 3, repeat(2, 6, 2), 6),
            ShapeName::SlowPods => ("30 nodes, pods start in 15 s", 30, repeat(10, 12, 2), 15),
            ShapeName::TightBudget => {
                ("30 nodes, one budget of 1", 30, [repeat(9, 12, 2), repeat(1, 12, 1)].concat(), 6)
            }
            ShapeName::Large => ("200 nodes, 5,000 pods", 200, repeat(50, 100, 10), 6),
        };
        let pod_delays = PodDelays { start: Duration::from_secs(start_seconds), stop: Duration::from_secs(1) };
        Self { description, node_count, applications, pod_delays }
    }

    pub fn count_pods(&self) -> usize {
        self.applications.iter().map(|application| application.replicas).sum()
    }

    /// No drain is faster: a budget lets `max_unavailable` pods start at a time.
    pub fn compute_lower_bound(&self) -> Duration {
        let wave_counts = self.applications.iter().map(|app| app.replicas.div_ceil(app.max_unavailable));
        self.pod_delays.start * wave_counts.max().unwrap_or_default() as u32
    }
}
