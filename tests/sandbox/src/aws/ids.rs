//! Ids and ARNs.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;

/// An account and a region.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub account: String,
    pub region: String,
}

impl Location {
    pub fn partition(&self) -> &'static str {
        match &self.region {
            region if region.starts_with("cn-") => "aws-cn",
            region if region.starts_with("us-gov-") => "aws-us-gov",
            _ => "aws",
        }
    }

    pub fn arn(&self, service: &str, resource: &str) -> String {
        format!("arn:{}:{service}:{}:{}:{resource}", self.partition(), self.region, self.account)
    }

    pub fn global_arn(&self, service: &str, resource: &str) -> String {
        format!("arn:{}:{service}::{}:{resource}", self.partition(), self.account)
    }
}

/// A random number generator that is seeded with the hash of `source`.
pub fn seed_rng(source: impl Hash) -> Rng {
    let mut hasher = DefaultHasher::new();
    source.hash(&mut hasher);
    Rng::with_seed(hasher.finish())
}

pub fn generate_ec2_id(prefix: &str, rng: &mut Rng) -> String {
    format!("{prefix}-0{:016x}", rng.u64(..))
}

pub fn generate_iam_id(prefix: &str, rng: &mut Rng) -> String {
    format!("{prefix}{:016X}", rng.u64(..))
}

pub fn generate_uuid(rng: &mut Rng) -> String {
    let (a, b, c, d, e) = (rng.u32(..), rng.u16(..), rng.u16(..1 << 12), rng.u16(..1 << 12), rng.u64(..1 << 48));
    format!("{a:08x}-{b:04x}-4{c:03x}-a{d:03x}-{e:012x}")
}
