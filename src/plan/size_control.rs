//! Reports what determines a pool's desired size.

use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        object::Pool,
        status::SizeControl,
    },
    model::desired::{DesiredNodegroup, DesiredSize},
    validation::impact::SpecField,
};

/// The size control, and the warning for an overridden autoscaler.
pub fn determine_size_control(pool: &Pool, desired: &DesiredNodegroup) -> (SizeControl, Option<Diagnostic>) {
    let DesiredSize::Fixed(size) = desired.size.desired else { return (SizeControl::Autoscaler, None) };
    if !pool.spec.is_standalone() {
        return (SizeControl::MachinePool, None);
    }
    let was_autoscaled = matches!(pool.status.size_control, Some(SizeControl::Autoscaler | SizeControl::ScaleOverride));
    if !was_autoscaled || !pool.meta.is_size_set_by_scale {
        return (SizeControl::DesiredSize, None);
    }
    let message = format!(
        "`kubectl scale` set it to {size}, so the autoscaler's changes are reverted: add it to the manifest to keep \
         that size, or return control with `kubectl patch awsmmp {} -n {} --type=merge -p \
         '{{\"spec\":{{\"scaling\":{{\"desiredSize\":null}}}}}}'`",
        pool.key.name, pool.key.namespace
    );
    let warning = Reason::AutoscalerOverridden.with_message(message).with_field(SpecField::ScalingDesiredSize);
    (SizeControl::ScaleOverride, Some(warning))
}
