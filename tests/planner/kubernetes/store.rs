//! The API server: UIDs, resource versions, generations, finalizers and garbage collection.

use ekspool::{
    api::{
        kind::ObjectKey,
        object::{Meta, Pool, RolloutSequence},
        view::{FromView, View},
    },
    model::sequence::SequenceIndex,
};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::{collections::BTreeMap, sync::Arc};

pub struct ManagementCluster {
    /// The UID of the `kube-system` namespace.
    pub uid: String,
    objects: BTreeMap<ObjectKey, StoredObject>,
    last_revision: u64,
}

struct StoredObject {
    json: Value,
    view: View,
}

impl ManagementCluster {
    pub fn new(uid: &str) -> Self {
        Self { uid: uid.into(), objects: BTreeMap::new(), last_revision: 0 }
    }

    pub fn find_json(&self, key: &ObjectKey) -> Option<&Value> {
        self.objects.get(key).map(|object| &object.json)
    }

    pub fn find_view(&self, key: &ObjectKey) -> Option<View> {
        self.objects.get(key).map(|object| object.view.clone())
    }

    pub fn find_metadata(&self, key: &ObjectKey) -> Option<Meta> {
        self.find_json(key).map(Meta::from_json)
    }

    pub fn list_pools(&self) -> impl Iterator<Item = Arc<Pool>> {
        self.objects.values().filter_map(|object| Pool::from_view(object.view.clone()))
    }

    pub fn build_sequence_index(&self) -> SequenceIndex {
        let mut index = SequenceIndex::default();
        for sequence in self.objects.values().filter_map(|object| RolloutSequence::from_view(object.view.clone())) {
            index.insert_sequence(sequence);
        }
        if index.has_sequences() {
            self.list_pools().for_each(|pool| index.insert_pool(pool));
        }
        index
    }

    /// Replaces any object of this key, without running its finalizers.
    pub fn create(&mut self, key: &ObjectKey, mut object: Value) {
        let uid = format!("{}-{}", self.uid, self.last_revision);
        let metadata = json!({"namespace": key.namespace, "name": key.name, "uid": uid, "generation": 1});
        json_patch::merge(&mut object, &json!({"metadata": metadata}));
        self.store_object(key, object);
    }

    pub fn update(&mut self, key: &ObjectKey, edit: impl FnOnce(&mut Value)) {
        let old = &self.objects[key].json;
        let mut object = old.clone();
        edit(&mut object);
        if object["spec"] != old["spec"] {
            object["metadata"]["generation"] = json!(old["metadata"]["generation"].as_i64().unwrap() + 1);
        }
        self.store_object(key, object);
    }

    pub fn merge_patch(&mut self, key: &ObjectKey, patch: &Value) {
        self.update(key, |object| json_patch::merge(object, patch));
    }

    pub fn annotate(&mut self, key: &ObjectKey, name: &str, value: Option<&str>) {
        self.merge_patch(key, &json!({"metadata": {"annotations": {name: value}}}));
    }

    /// The object remains while it has a finalizer.
    pub fn delete(&mut self, key: &ObjectKey, now: Timestamp) {
        if self.find_metadata(key).is_some_and(|metadata| !metadata.is_deleting()) {
            self.merge_patch(key, &json!({"metadata": {"deletionTimestamp": now}}));
        }
    }

    /// Removes the object without running its finalizers.
    pub fn remove(&mut self, key: &ObjectKey) {
        self.objects.remove(key);
    }

    pub fn list_stale_owner_uids(&self, object: &Value) -> Vec<String> {
        let exists = |uid: &String| self.objects.values().any(|owner| owner.json["metadata"]["uid"] == *uid);
        let owner_uids = Meta::from_json(object).owner_references.into_iter().map(|reference| reference.uid);
        owner_uids.filter(|uid| !exists(uid)).collect()
    }

    /// Deletes every object whose owner does not exist, transitively.
    pub fn collect_garbage(&mut self, now: Timestamp) {
        while let Some((key, _)) = self.objects.iter().find(|(_, object)| {
            !self.list_stale_owner_uids(&object.json).is_empty() && !Meta::from_json(&object.json).is_deleting()
        }) {
            self.delete(&key.clone(), now);
        }
    }

    fn store_object(&mut self, key: &ObjectKey, mut json: Value) {
        self.last_revision += 1;
        let metadata = &mut json["metadata"];
        metadata["resourceVersion"] = json!(self.last_revision.to_string());
        let has_finalizers = metadata["finalizers"].as_array().is_some_and(|finalizers| !finalizers.is_empty());
        if metadata.get("deletionTimestamp").is_some() && !has_finalizers {
            return self.remove(key);
        }
        self.objects.insert(key.clone(), StoredObject { view: View::from_json(key.kind, &json), json });
    }
}
