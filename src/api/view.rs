//! The parsed form of an object of any kind, as stored in the cache.

use super::{
    kind::Kind,
    native_fields::NativeFields,
    object::{EksConfig, Meta, Pool, RolloutSequence},
    parents::{Cluster, ControlPlane, Identity, MachineOwner, Secret},
};
use serde_json::Value;
use std::sync::Arc;

pub trait FromView {
    fn from_view(view: View) -> Option<Arc<Self>>;
}

macro_rules! views {
    ($($view:ident),*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum View { $($view(Arc<$view>),)* }

        $(impl FromView for $view {
            fn from_view(view: View) -> Option<Arc<Self>> {
                if let View::$view(inner) = view { Some(inner) } else { None }
            }
        })*
    };
}

views!(Pool, EksConfig, MachineOwner, Cluster, ControlPlane, Identity, Secret, RolloutSequence, NativeFields, Meta);

impl View {
    pub fn from_json(kind: Kind, object: &Value) -> Self {
        match kind {
            Kind::Pool => Self::Pool(Pool::from_json(kind, object).into()),
            Kind::EksConfig => Self::EksConfig(EksConfig::from_json(kind, object).into()),
            Kind::MachinePool | Kind::Machine => Self::MachineOwner(MachineOwner::from_json(object).into()),
            Kind::Cluster => Self::Cluster(Cluster::from_json(object).into()),
            Kind::ControlPlane => Self::ControlPlane(ControlPlane::from_json(object).into()),
            Kind::ControllerIdentity | Kind::RoleIdentity | Kind::StaticIdentity => {
                Self::Identity(Identity::from_json(object).into())
            }
            Kind::RolloutSequence => Self::RolloutSequence(RolloutSequence::from_json(kind, object).into()),
            Kind::CustomResourceDefinition => Self::NativeFields(NativeFields::from_crd(object).into()),
            Kind::Secret => Self::Secret(Secret::from_json(object).into()),
            Kind::Namespace | Kind::PoolTemplate | Kind::EksConfigTemplate => {
                Self::Meta(Meta::from_json(object).into())
            }
        }
    }

    /// The metadata of a pool or an EKSConfig, the two kinds that ekspool manages.
    pub fn meta(&self) -> Option<&Meta> {
        match self {
            Self::Pool(pool) => Some(&pool.meta),
            Self::EksConfig(config) => Some(&config.meta),
            Self::MachineOwner(_)
            | Self::Cluster(_)
            | Self::ControlPlane(_)
            | Self::Identity(_)
            | Self::Secret(_)
            | Self::RolloutSequence(_)
            | Self::NativeFields(_)
            | Self::Meta(_) => None,
        }
    }
}
