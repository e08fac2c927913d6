//! The AWS simulator against the rules in `src/aws/RULES.md`.

mod botocore;
mod clusters;
mod creation;
mod faults;
mod fixture;
mod identity;
mod launch;
mod limits;
mod templates;
mod updates;
