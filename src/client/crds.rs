//! Tells from metadata alone which CRDs may have a conversion webhook. With their schemas, a
//! cluster's CRDs can run to a hundred megabytes.

use std::collections::BTreeMap;
use std::io;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::reader::Input;
use crate::k8s::objects::or_default;

/// With no more CRDs than this, reading them all is cheap, and rests on no inference.
const FEW: usize = 50;

/// A cache falls behind in a burst of writes, and has caught up after this long.
const QUIET: SignedDuration = SignedDuration::from_secs(2);

/// One page of a list of CRDs' metadata.
#[derive(Deserialize)]
pub struct CrdMetadataPage {
    metadata: ListMetadata,
    #[serde(default, deserialize_with = "or_default")]
    items: Vec<PartialObject>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMetadata {
    resource_version: String,
    r#continue: String,
    remaining_item_count: Option<usize>,
}

#[derive(Deserialize)]
struct PartialObject {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    managed_fields: Vec<Manager>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manager {
    #[serde(rename = "fieldsV1")]
    fields: Fields,
    time: Option<Timestamp>,
    subresource: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    #[serde(rename = "f:spec")]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "f:versions")]
    versions: Option<IgnoredAny>,
    #[serde(rename = "f:conversion")]
    conversion: BTreeMap<String, IgnoredAny>,
}

impl Metadata {
    /// Whoever sets a webhook becomes its fields' manager. Every CRD has versions, so if those have
    /// no manager the record is not whole.
    fn may_convert(&self) -> bool {
        let specs = || {
            self.managed_fields
                .iter()
                .map(|manager| &manager.fields.spec)
        };
        let mut conversion = specs().flat_map(|spec| spec.conversion.keys());
        conversion.any(|field| field != "." && field != "f:strategy")
            || specs().all(|spec| spec.versions.is_none())
    }
}

impl CrdMetadataPage {
    pub fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }

    /// How many CRDs there are, on this page and after it.
    pub fn total(&self) -> Option<usize> {
        let is_last = self.metadata.r#continue.is_empty();
        let later = self.metadata.remaining_item_count.or(is_last.then_some(0));
        Some(self.items.len() + later?)
    }

    pub fn is_small(&self) -> bool {
        self.total().is_some_and(|total| total <= FEW)
    }

    /// Whether this list, from the API server's cache, can stand for the one that `stored` began.
    pub fn is_current(&self, stored: &Self, now: Option<Timestamp>) -> bool {
        let managers = self
            .items
            .iter()
            .flat_map(|crd| &crd.metadata.managed_fields);
        let writes = managers.filter(|manager| manager.subresource.is_empty());
        let last = writes.filter_map(|manager| manager.time).max();
        let is_quiet = now
            .zip(last)
            .is_some_and(|(now, last)| now.duration_since(last) > QUIET);
        is_quiet && self.total() == stored.total()
    }

    /// Those that may convert. Each takes a request of its own, so `None` says to list them all.
    pub fn candidates(&self) -> Option<Vec<String>> {
        let all = self.items.iter().map(|object| &object.metadata);
        let names: Vec<String> = all
            .filter(|crd| crd.may_convert())
            .map(|crd| crd.name.clone())
            .collect();
        (names.len() <= self.items.len() / 4).then_some(names)
    }
}

pub fn metadata_page(input: Input) -> io::Result<CrdMetadataPage> {
    Ok(serde_json::from_reader(input)?)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn among(plain: usize, managers: &[Value]) -> Option<Vec<String>> {
        let crd = |name: &str, specs: &[Value]| {
            let each = specs
                .iter()
                .map(|spec| json!({"fieldsV1": {"f:spec": spec}}));
            json!({"metadata": {"name": name, "managedFields": each.collect::<Vec<_>>()}})
        };
        let created = json!({"f:versions": {}, "f:conversion": {".": {}, "f:strategy": {}}});
        let mut items = vec![crd("plain", &[created]); plain];
        items.push(crd("it", managers));
        page(json!({}), items).candidates()
    }

    fn page(metadata: Value, items: Vec<Value>) -> CrdMetadataPage {
        serde_json::from_value(json!({"metadata": metadata, "items": items})).unwrap()
    }

    #[test]
    fn the_cache_stands_in_only_if_it_has_every_crd_and_none_was_just_written() {
        let crd = |second: u8| {
            let write = json!({"time": format!("2030-01-01T00:00:{second:02}Z")});
            let status = json!({"time": "2030-01-01T00:00:10Z", "subresource": "status"});
            json!({"metadata": {"managedFields": [write, status]}})
        };
        let now = "2030-01-01T00:00:10Z".parse().ok();
        let stored = page(
            json!({"continue": "c", "remainingItemCount": 1}),
            vec![crd(0)],
        );
        let cached = |seconds: &[u8]| page(json!({}), seconds.iter().copied().map(crd).collect());
        assert!(cached(&[0, 7]).is_current(&stored, now));
        assert!(!cached(&[0, 8]).is_current(&stored, now));
        assert!(!cached(&[0]).is_current(&stored, now));
        assert!(!cached(&[0, 7]).is_current(&stored, None));
        let uncounted = page(json!({"continue": "c"}), vec![crd(0)]);
        assert!(!cached(&[0]).is_current(&uncounted, now) && !uncounted.is_small());
    }

    #[test]
    fn a_crd_is_passed_over_only_if_its_managers_show_that_it_has_no_webhook() {
        let applied = json!({"f:versions": {}});
        let patched = json!({"f:conversion": {"f:webhook": {"f:clientConfig": {}}}});
        let in_v1beta1 = json!({"f:versions": {}, "f:conversion": {"f:webhookClientConfig": {}}});
        assert_eq!(among(50, std::slice::from_ref(&applied)).unwrap(), [""; 0]);
        for managers in [
            vec![applied, patched],
            vec![in_v1beta1],
            vec![json!({})],
            vec![],
        ] {
            assert_eq!(among(50, &managers).unwrap(), ["it"], "{managers:?}");
        }
        assert_eq!(among(2, &[]), None);
    }
}
