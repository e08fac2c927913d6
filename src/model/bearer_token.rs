//! A bearer token for a workload cluster.

use jiff::{SignedDuration, Timestamp};
use std::fmt;

pub const EKS_TOKEN_PREFIX: &str = "k8s-aws-v1.";
/// EKS accepts a token for 15 minutes after it was signed. One minute is left for clock skew, as in the AWS CLI.
pub const EKS_TOKEN_LIFETIME: SignedDuration = SignedDuration::from_mins(14);

#[derive(Clone, PartialEq)]
pub struct BearerToken {
    pub value: String,
    /// `Timestamp::MAX` if the expiry cannot be read from the token.
    pub expires_at: Timestamp,
}

impl fmt::Debug for BearerToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BearerToken").field("expires_at", &self.expires_at).finish_non_exhaustive()
    }
}
