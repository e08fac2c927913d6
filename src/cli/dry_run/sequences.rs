//! The RolloutSequences of a dry run.

use super::{Overlay, overlay::ALL_NAMESPACES};
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        kind::Kind,
        object::{Pool, RolloutSequence},
    },
    cli::connection::is_forbidden,
    k8s::client::ObjectReader,
    model::sequence::SequenceIndex,
};
use std::sync::Arc;

impl Overlay {
    /// The index as it would be just after the manifests are applied.
    pub(super) async fn load_sequence_index(&self) -> kube::Result<SequenceIndex> {
        let mut index = match self.load_live_pools_into_index().await {
            // A user with access to one namespace still gets a plan, without the waits for stages.
            Err(error) if is_forbidden(&error) => return Ok(SequenceIndex::default()),
            index => index?,
        };
        if index.has_sequences() {
            for (key, edit) in &self.edits {
                let Some(mut pool) = self.get::<Pool>(key).await? else { continue };
                Arc::make_mut(&mut pool).meta.generation += i64::from(edit.changes_spec);
                index.remove_pool(key);
                index.insert_pool(pool);
            }
            self.pruned_pools.keys().for_each(|key| index.remove_pool(key));
        }
        Ok(index)
    }

    async fn load_live_pools_into_index(&self) -> kube::Result<SequenceIndex> {
        let mut sequences = self.client.list_sequences().await?;
        // An edited sequence comes after its live version, and so replaces it.
        for key in self.edits.keys() {
            sequences.extend(self.get::<RolloutSequence>(key).await?);
        }
        self.client.load_sequence_index(sequences).await
    }

    /// The pools outside the manifests whose pending rollout an edited sequence may release or delay.
    pub async fn list_pools_affected_by_sequences(&self) -> kube::Result<Vec<Arc<Pool>>> {
        if !self.edits.iter().any(|(key, edit)| key.kind == Kind::RolloutSequence && edit.changes_spec) {
            return Ok(Vec::new());
        }
        let is_affected = |pool: &&Arc<Pool>| pool.status.pending.is_some() && !self.edits.contains_key(&pool.key);
        Ok(self.list_live_pools(ALL_NAMESPACES).await?.iter().filter(is_affected).cloned().collect())
    }

    /// The warning for a rollout of `pool`, if sequences exist and none of them orders it.
    pub(super) async fn check_pool_is_selected(&self, pool: &Pool) -> kube::Result<Option<Diagnostic>> {
        let is_unselected =
            |index: &SequenceIndex| index.has_sequences() && index.find_stages(&pool.key, &pool.meta.labels).is_empty();
        let message = format!("no stage of a RolloutSequence selects pool {}, so its rollout waits for none", pool.key);
        Ok(self.read_sequences(is_unselected).await?.then(|| Reason::PoolsNotSelected.with_message(message)))
    }
}
