//! The objects that make the API server call something: a webhook configuration, a CRD or an APIService.

use std::sync::Arc;

use super::objects::{ApiService, Configuration, Crd, Meta, unmet};
use super::webhook::{Kind, Webhook};

#[derive(Clone, Debug, PartialEq)]
pub struct Registration {
    pub kind: Kind,
    pub metadata: Meta,
    pub webhooks: Vec<Arc<Webhook>>,
    /// Why a CRD is not established, or an APIService not available.
    pub trouble: Option<String>,
}

impl Registration {
    pub fn admission(kind: Kind, configuration: Configuration) -> Self {
        let entries = configuration.webhooks.iter();
        let webhooks = entries.map(|entry| Webhook::admission(kind, &configuration, entry).into());
        Self {
            kind,
            webhooks: webhooks.collect(),
            trouble: None,
            metadata: configuration.metadata,
        }
    }

    pub fn conversion(crd: Crd) -> Self {
        Self {
            kind: Kind::Conversion,
            webhooks: Vec::from_iter(Webhook::conversion(&crd).map(Arc::new)),
            trouble: crd.trouble(),
            metadata: crd.metadata,
        }
    }

    pub fn aggregated(api: ApiService) -> Self {
        Self {
            kind: Kind::ApiService,
            webhooks: Vec::from_iter(Webhook::aggregated(&api).map(Arc::new)),
            trouble: unmet(&api.status.conditions, "Available"),
            metadata: api.metadata,
        }
    }

    pub fn name(&self) -> &str {
        &self.metadata.name
    }
}
