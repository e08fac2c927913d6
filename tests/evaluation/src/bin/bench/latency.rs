use std::fmt;
use std::time::Duration;

#[derive(Default)]
pub struct Latencies {
    pub samples: Vec<Duration>,
    /// Set if the series ended because a sample exceeded this timeout.
    pub timed_out_after: Option<Duration>,
}

impl Latencies {
    /// Uses the nearest-rank method.
    pub fn compute_percentile(&self, percent: usize) -> Option<Duration> {
        let mut sorted = self.samples.clone();
        sorted.sort();
        sorted.get((sorted.len() * percent).div_ceil(100).checked_sub(1)?).copied()
    }
}

impl fmt::Display for Latencies {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let milliseconds = |percent| self.compute_percentile(percent).map(|time| time.as_secs_f64() * 1e3);
        let summary = milliseconds(50)
            .zip(milliseconds(99))
            .map(|(median, tail)| format!("p50 {median:.1} ms, p99 {tail:.1} ms (n={})", self.samples.len()));
        let timeout_text = self.timed_out_after.map(|timeout| format!("no call within {timeout:?}"));
        formatter.write_str(&summary.into_iter().chain(timeout_text).collect::<Vec<_>>().join(", then "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn display_uses_nearest_rank_percentiles_and_reports_a_timeout() {
        let samples = (1..=200).rev().map(Duration::from_millis).collect();
        let timeout = Some(Duration::from_secs(30));
        let series = Latencies { samples, timed_out_after: timeout };
        assert_eq!(series.to_string(), "p50 100.0 ms, p99 198.0 ms (n=200), then no call within 30s");
        assert_eq!(Latencies { samples: Vec::new(), timed_out_after: timeout }.to_string(), "no call within 30s");
    }
}
