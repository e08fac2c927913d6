//! A multimap from a property to the pools that have it.

use crate::api::kind::ObjectKey;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GroupEdit {
    Insert,
    Remove,
}

/// It never contains an empty group.
#[derive(Debug)]
pub(super) struct PoolGroups<K>(BTreeMap<K, BTreeSet<ObjectKey>>);

impl<K> Default for PoolGroups<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> PoolGroups<K> {
    pub fn edit(&mut self, edit: GroupEdit, property: K, pool: &ObjectKey) {
        if edit == GroupEdit::Insert {
            self.0.entry(property).or_default().insert(pool.clone());
        } else if let Some(pools) = self.0.get_mut(&property) {
            pools.remove(pool);
            if pools.is_empty() {
                self.0.remove(&property);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self, property: &K) -> usize {
        self.0.get(property).map_or(0, BTreeSet::len)
    }

    /// The pool that a message names for its group. Pools start in ascending order, so the last one leaves the group
    /// last, and the messages of the waiting pools rarely change.
    pub fn find_last_pool(&self, property: &K) -> Option<&ObjectKey> {
        self.0.get(property)?.last()
    }

    /// Each property in ascending order, with the last pool of its group.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &ObjectKey)> {
        self.0.iter().filter_map(|(property, pools)| Some((property, pools.last()?)))
    }

    pub fn list_pools(&self) -> impl Iterator<Item = &ObjectKey> {
        self.0.values().flatten()
    }
}
