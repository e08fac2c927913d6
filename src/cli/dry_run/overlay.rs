//! A read-only view of the cluster as it would be after the manifests are applied and admitted.

use super::{
    PrunedPool,
    merge::{ApplyMethod, merge_manifest},
};
use crate::{
    admission::{recovery::RequestIntegrity, restore::set_take_over_annotation},
    api::{
        crd,
        diagnostic::Diagnostic,
        kind::{Kind, ObjectKey},
        object::{Meta, Pool},
        parents::MachineOwner,
        view::{FromView, View},
    },
    cli::{
        aws_session::MAX_CONCURRENT_TASKS,
        connection::is_forbidden,
        installation::OperatorSettings,
        manifest::{
            Document, LocatedDiagnostic,
            check::{self, PARENT_KINDS},
        },
        object_name::{NAMESPACE_SYNTAX, OBJECT_NAME_SYNTAX, is_valid_namespace, is_valid_object_name},
    },
    k8s::client::{ApiClient, ObjectReader},
    model::sequence::SequenceIndex,
    util::text::join_items,
};
use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{Api, DynamicObject};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
    sync::Arc,
};
use tokio::sync::OnceCell;

pub(super) const ALL_NAMESPACES: &str = "";

pub struct ApplyOptions<'a> {
    pub default_namespace: &'a str,
    /// The value of `--namespace`, which no manifest may contradict.
    pub required_namespace: Option<&'a str>,
    pub method: ApplyMethod,
    pub operator: &'a OperatorSettings,
}

/// An object from the manifests, merged with its live state.
pub struct EditedObject {
    view: View,
    /// Why the API server or admission would reject it. Each message ends with the file and line.
    pub errors: Vec<Diagnostic>,
    pub changes_spec: bool,
    /// The pool before the edit. Unset for a new pool, and for other kinds.
    pub live_pool: Option<Box<Pool>>,
}

pub struct Overlay {
    pub(super) client: ApiClient,
    pub edits: BTreeMap<ObjectKey, EditedObject>,
    /// The overlay does not contain these pools.
    pub pruned_pools: BTreeMap<ObjectKey, PrunedPool>,
    /// The MachinePools among `edits`, by the key of the pool that each references.
    edited_owners: HashMap<ObjectKey, ObjectKey>,
    live_objects: ReadCache<ObjectKey, Option<View>>,
    pool_crd_ownership: ReadCache<(), bool>,
    sequence_index: ReadCache<(), Arc<SequenceIndex>>,
    pools_by_namespace: ReadCache<String, Arc<[Arc<Pool>]>>,
    machine_pools_by_namespace: ReadCache<String, Arc<[(ObjectKey, MachineOwner)]>>,
}

impl Overlay {
    pub fn empty(client: ApiClient) -> Self {
        Self {
            client,
            edits: BTreeMap::new(),
            pruned_pools: BTreeMap::new(),
            edited_owners: HashMap::new(),
            live_objects: ReadCache::new(),
            pool_crd_ownership: ReadCache::new(),
            sequence_index: ReadCache::new(),
            pools_by_namespace: ReadCache::new(),
            machine_pools_by_namespace: ReadCache::new(),
        }
    }

    pub async fn from_documents(
        client: ApiClient,
        documents: &[Document],
        options: &ApplyOptions<'_>,
    ) -> anyhow::Result<Self> {
        let tasks = stream::iter(index_documents(documents, options)?).map(async |(key, document)| {
            let live = read_live_object(&client, &key).await;
            let live = live.with_context(|| format!("cannot read {} {key}", key.kind))?;
            let edit = apply_document(&key, document, live.as_ref(), options);
            anyhow::Ok((key, edit))
        });
        let edits: BTreeMap<ObjectKey, EditedObject> =
            tasks.buffer_unordered(MAX_CONCURRENT_TASKS).try_collect().await?;
        let parent_edits = edits.iter().filter(|(key, _)| PARENT_KINDS.contains(&key.kind));
        let parent_errors: Vec<_> = parent_edits.flat_map(|(_, edit)| &edit.errors).collect();
        ensure!(parent_errors.is_empty(), join_items(parent_errors, "; "));
        let to_owner_entry = |(key, edit): (&ObjectKey, &EditedObject)| {
            let View::MachineOwner(owner) = &edit.view else { return None };
            Some((key.sibling(Kind::Pool, owner.pool_name.as_ref()?), key.clone()))
        };
        // Reversed, so that the first of several MachinePools is kept.
        let edited_owners = edits.iter().rev().filter_map(to_owner_entry).collect();
        Ok(Self { edits, edited_owners, ..Self::empty(client) })
    }

    pub fn changes_spec_of(&self, key: &ObjectKey) -> bool {
        self.edits.get(key).is_some_and(|edit| edit.changes_spec)
    }

    /// The namespaces in which the manifests contain other kinds than pools, and can therefore affect any pool.
    pub fn list_namespaces_with_edited_parents(&self) -> BTreeSet<&str> {
        let parents = self.edits.keys().filter(|key| !matches!(key.kind, Kind::Pool | Kind::RolloutSequence));
        parents.map(|key| key.namespace.as_str()).collect()
    }

    pub async fn list_live_pools(&self, namespace: &str) -> kube::Result<Arc<[Arc<Pool>]>> {
        let parse_pool = |object| Some(Arc::new(Pool::from_json(Kind::Pool, &object)));
        let list = async {
            match self.client.list(Kind::Pool, namespace, parse_pool).await {
                // A user with access to one namespace still gets a plan, without conflicts in other namespaces.
                Err(error) if is_forbidden(&error) && namespace == ALL_NAMESPACES => Ok(Arc::default()),
                pools => pools.map(Arc::from),
            }
        };
        self.pools_by_namespace.get_or_read(namespace.to_owned(), list).await
    }

    /// The MachinePool that references `pool`, which Cluster API will set as the pool's owner.
    pub async fn find_future_owner(&self, pool: &Pool) -> kube::Result<Option<ObjectKey>> {
        let namespace = &pool.key.namespace;
        let references_pool = |owner: &MachineOwner| owner.pool_name.as_ref() == Some(&pool.key.name);
        if let Some(owner) = self.edited_owners.get(&pool.key) {
            return Ok(Some(owner.clone()));
        }
        if pool.spec.is_standalone() {
            return Ok(None);
        }
        let parse_machine_pool = |object: Value| {
            let key = Kind::MachinePool.key(namespace, object["metadata"]["name"].as_str()?);
            Some((key, MachineOwner::from_json(&object)))
        };
        let list = async { self.client.list(Kind::MachinePool, namespace, parse_machine_pool).await.map(Arc::from) };
        let machine_pools = self.machine_pools_by_namespace.get_or_read(namespace.clone(), list).await?;
        Ok(machine_pools.iter().find(|(_, owner)| references_pool(owner)).map(|(key, _)| key.clone()))
    }
}

impl ObjectReader for Overlay {
    async fn view(&self, key: &ObjectKey) -> kube::Result<Option<View>> {
        match self.edits.get(key) {
            _ if self.pruned_pools.contains_key(key) => Ok(None),
            Some(edit) => Ok(Some(edit.view.clone())),
            None => self.live_objects.get_or_read(key.clone(), self.client.view(key)).await,
        }
    }

    async fn read_sequences<T>(&self, read: impl FnOnce(&SequenceIndex) -> T + Send) -> kube::Result<T> {
        let load = async { self.load_sequence_index().await.map(Arc::new) };
        let index = self.sequence_index.get_or_read((), load).await?;
        Ok(read(&index))
    }

    async fn has_own_pool_crd(&self) -> bool {
        // A caller who may not read the CRD still gets a plan.
        let read =
            async { Ok(self.client.read_crd(Kind::Pool).await.ok().flatten().is_some_and(|crd| crd::is_own(&crd))) };
        self.pool_crd_ownership.get_or_read((), read).await.unwrap_or_default()
    }

    async fn list_pools(&self, predicate: impl Fn(&Pool) -> bool + Send) -> kube::Result<Vec<Arc<Pool>>> {
        let live = self.list_live_pools(ALL_NAMESPACES).await?;
        let unedited = live.iter().filter(|pool| !self.edits.contains_key(&pool.key)).cloned();
        let edited = self.edits.values().filter_map(|edit| Pool::from_view(edit.view.clone()));
        let matching = unedited.chain(edited).filter(|pool| predicate(pool));
        Ok(matching.filter(|pool| !self.pruned_pools.contains_key(&pool.key)).collect())
    }
}

/// Keeps the documents that can affect a node group, and rejects duplicates.
fn index_documents<'a>(
    documents: &'a [Document],
    options: &ApplyOptions,
) -> anyhow::Result<BTreeMap<ObjectKey, &'a Document>> {
    let mut index = BTreeMap::new();
    for document in documents {
        let Some(kind) = find_relevant_kind(document) else { continue };
        let location = document.locate_field("metadata.name");
        let key = build_key(kind, document, options).with_context(|| location.to_string())?;
        if let Some(first) = index.insert(key.clone(), document) {
            let first_location = first.locate_field("metadata.name");
            bail!("{location}: {kind} {key} is already defined at {first_location}: remove one definition");
        }
    }
    Ok(index)
}

fn find_relevant_kind(document: &Document) -> Option<Kind> {
    if let Some(kind) = check::find_ekspool_kind(document) {
        return (kind != Kind::EksConfigTemplate).then_some(kind);
    }
    // The cluster receives the decrypted form of a SOPS-encrypted Secret, which is unknown here.
    if !document.value["sops"].is_null() {
        return None;
    }
    check::find_parent_kind(document)
}

fn build_key(kind: Kind, document: &Document, options: &ApplyOptions) -> anyhow::Result<ObjectKey> {
    let name = document.name();
    let namespace = document.namespace().unwrap_or(options.default_namespace);
    ensure!(is_valid_object_name(name), "{kind} metadata.name {name:?} {OBJECT_NAME_SYNTAX}");
    ensure!(is_valid_namespace(namespace), "{kind} {name}: metadata.namespace {namespace:?} {NAMESPACE_SYNTAX}");
    if let Some(required) = options.required_namespace
        && required != namespace
    {
        bail!("{kind} {name} is in namespace {namespace}, but --namespace is {required}: omit the flag");
    }
    Ok(kind.key(namespace, name))
}

/// Unlike `ApiClient::get_json`, keeps `managedFields`, which record what previous applies set.
async fn read_live_object(client: &ApiClient, key: &ObjectKey) -> anyhow::Result<Option<Value>> {
    let get = |api: Api<DynamicObject>| async move { api.get(&key.name).await };
    let object = match client.request_at_served_version(key.kind, &key.namespace, get).await {
        // A user with access to one namespace still gets a plan for manifests that include a sequence.
        Err(error) if is_forbidden(&error) && key.kind == Kind::RolloutSequence => None,
        result => result?,
    };
    Ok(object.map(serde_json::to_value).transpose()?)
}

/// Does what the API server would: schema validation, the merge, then mutating and validating admission.
fn apply_document(key: &ObjectKey, document: &Document, live: Option<&Value>, options: &ApplyOptions) -> EditedObject {
    let is_parent = PARENT_KINDS.contains(&key.kind);
    let (mut manifest, mut errors) = if is_parent {
        (document.value.clone(), check::check_parent_schema(key.kind, document))
    } else {
        check::check_schema(key.kind, document)
    };
    manifest["metadata"]["namespace"] = json!(key.namespace);
    let mut object = merge_manifest(live, manifest, &document.collect_null_fields(), options.method);
    if !is_parent && errors.is_empty() {
        let policy = options.operator.get_admission_policy(key.kind, &Meta::from_json(&object));
        object = policy.mutate_object(&object, live, RequestIntegrity::Intact);
        if key.kind == Kind::Pool && live.is_none() {
            // Under a paused Cluster the pool is paused too, so the annotation has no effect on the plan.
            let is_cluster_paused = false;
            set_take_over_annotation(&mut object, is_cluster_paused);
        }
        errors = policy.validate_object(&object, live);
        if key.kind == Kind::RolloutSequence {
            errors.extend(check::check_sequence(&object));
        }
        errors.retain(Diagnostic::is_error);
    }
    EditedObject {
        view: View::from_json(key.kind, &object),
        errors: errors.into_iter().map(|error| LocatedDiagnostic::new(document, error).to_diagnostic()).collect(),
        changes_spec: live.is_none_or(|live| live["spec"] != object["spec"]),
        live_pool: match live {
            Some(live) if key.kind == Kind::Pool => Some(Box::new(Pool::from_json(Kind::Pool, live))),
            _ => None,
        },
    }
}

/// Runs each read once, even if several pools request it concurrently.
struct ReadCache<K, V>(Mutex<HashMap<K, Arc<OnceCell<V>>>>);

impl<K: Eq + Hash, V: Clone> ReadCache<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    async fn get_or_read(&self, key: K, read: impl Future<Output = kube::Result<V>>) -> kube::Result<V> {
        let cell = self.0.lock().entry(key).or_default().clone();
        cell.get_or_try_init(|| read).await.cloned()
    }
}
