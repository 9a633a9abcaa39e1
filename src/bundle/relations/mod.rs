//! Facts about a bundle: what depends on what, and which webhook would see which object. Each
//! carries its basis. Nothing here decides an order.

mod completion;
pub mod interception;
pub mod kind;
pub mod policies;
mod references;
mod servers;
pub mod store;
mod table;

use self::interception::Interceptions;
use self::policies::PolicySet;
use self::store::Dependencies;
use super::facts::{ClusterFacts, Selection};
use super::objects::Bundle;
use super::rbac::Rbac;
use super::webhooks::{self, KnownWebhook};
use crate::k8s::Error;
use crate::k8s::request::Manifest;

pub struct Relations {
    pub bundle: Bundle,
    pub rbac: Rbac,
    pub webhooks: Vec<KnownWebhook>,
    pub dependencies: Dependencies,
    /// For creates and updates.
    pub interceptions: Interceptions,
    pub policies: Vec<PolicySet>,
}

pub fn relate(
    manifests: Vec<Manifest>,
    facts: &ClusterFacts,
    selection: &Selection,
) -> Result<Relations, Error> {
    let bundle = Bundle::new(manifests, facts)?;
    let rbac = Rbac::new(&bundle);
    let webhooks = webhooks::known(&bundle, &rbac, facts, selection)?;
    let mut dependencies = Dependencies::default();
    references::relate(&bundle, &rbac, &webhooks, &mut dependencies)?;
    servers::relate(&bundle, &rbac, &webhooks, &mut dependencies);
    completion::relate(&bundle, &rbac, &webhooks, &mut dependencies);
    Ok(Relations {
        interceptions: Interceptions::of(&bundle, &rbac, &webhooks, facts),
        policies: policies::of(&bundle, &rbac, &webhooks),
        bundle,
        rbac,
        webhooks,
        dependencies,
    })
}
