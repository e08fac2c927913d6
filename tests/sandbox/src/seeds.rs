//! Selects the seeds of a randomised test.

use std::{env, ops::Range};

/// Returns the seeds `0..count`. `EKSPOOL_SOAK` multiplies `count`, and `EKSPOOL_SEED` selects a single seed.
pub fn get_seed_range(count: u64) -> Range<u64> {
    match read_integer_variable("EKSPOOL_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..count * read_integer_variable("EKSPOOL_SOAK").unwrap_or(1),
    }
}

fn read_integer_variable(name: &str) -> Option<u64> {
    let value = env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} must be a non-negative integer, but is {value:?}")))
}
