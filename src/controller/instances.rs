//! The Auto Scaling groups whose instances are polled.

use crate::{api::kind::ObjectKey, model::account::AwsAccess};
use parking_lot::Mutex;
use std::collections::HashMap;

/// Maps the name of an Auto Scaling group to its pool.
pub type PoolsByGroup = HashMap<String, ObjectKey>;

/// For each pool in service, the credentials of its latest reconcile and the names of its Auto Scaling groups.
#[derive(Default)]
pub struct InstanceWatchList(Mutex<HashMap<ObjectKey, (AwsAccess, Vec<String>)>>);

impl InstanceWatchList {
    pub(super) fn watch(&self, pool: &ObjectKey, access: &AwsAccess, group_names: &[String]) {
        self.0.lock().insert(pool.clone(), (access.clone(), group_names.to_vec()));
    }

    pub(super) fn unwatch(&self, pool: &ObjectKey) {
        self.0.lock().remove(pool);
    }

    pub(super) fn group_by_access(&self) -> HashMap<AwsAccess, PoolsByGroup> {
        let mut grouped = HashMap::<AwsAccess, PoolsByGroup>::new();
        for (pool, (access, group_names)) in self.0.lock().iter() {
            let entries = group_names.iter().map(|name| (name.clone(), pool.clone()));
            grouped.entry(access.clone()).or_default().extend(entries);
        }
        grouped
    }
}
