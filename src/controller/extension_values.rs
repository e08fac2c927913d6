//! Keeps the recorded values of an object's extension fields current, and has admission restore erased fields.

use super::context::Context;
use crate::{
    api::{
        event::{Event, EventType, Transition},
        extension_values::RecordState,
        object::Object,
        view::FromView,
    },
    k8s::patcher::ObjectPatcher,
    util::text::join_items,
};
use serde::Serialize;
use serde_json::json;

/// Runs before the object's reconcile, so a size from `kubectl scale` is recorded before the node group gets it.
pub(super) async fn sync_extension_values<Spec, Status>(
    context: &Context,
    patcher: &mut ObjectPatcher<'_, Spec, Status>,
) -> kube::Result<()>
where
    Status: Serialize + PartialEq,
    Object<Spec, Status>: FromView,
{
    let before = patcher.object.clone();
    let needs_admission = match before.record_state {
        RecordState::Current => false,
        RecordState::Absent | RecordState::Outdated => !before.meta.is_deleting(),
        RecordState::Restorable => true,
    };
    if !needs_admission || !before.meta.is_claimed() || before.meta.is_moving() {
        return Ok(());
    }
    // The patch is empty: the mutating webhook makes the change.
    match patcher.patch(json!({})).await {
        // An outdated value must not stay restorable. In the other states, the reconcile can safely continue.
        Err(kube::Error::Api(status)) if !status.is_conflict() && before.record_state != RecordState::Outdated => {
            tracing::warn!(error = status.message, "cannot record or restore the extension fields");
            return Ok(());
        }
        result => result?,
    }
    let mut restored_paths = before.find_lost_extension_fields();
    restored_paths.retain(|path| patcher.object.extension_fields.iter().any(|field| field.path() == *path));
    if !restored_paths.is_empty() {
        let fields = join_items(restored_paths.iter().map(|path| format!("spec.{path}")), ", ");
        let message = format!("restored {fields}, which the API server had pruned or dropped in a version conversion");
        let event = Event::new(EventType::Normal, Transition::FieldsRestored, message);
        context.recorder.publish(&before.key, &before.meta.uid, vec![event]).await;
    }
    Ok(())
}
