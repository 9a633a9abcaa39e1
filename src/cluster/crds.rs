//! Tells from metadata alone which CRDs may have a conversion webhook. With their schemas, a
//! cluster's CRDs can run to a hundred megabytes.

use std::collections::BTreeMap;
use std::io;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::decode::List;
use super::reader::Input;

/// With no more CRDs than this, reading them all is cheap, and rests on no inference.
const FEW: usize = 50;

pub struct Candidates {
    /// `None` if it is better to list them all.
    pub names: Option<Vec<String>>,
    pub resource_version: String,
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
        let specs = || self.managed_fields.iter().map(|own| &own.fields.spec);
        let mut conversion = specs().flat_map(|spec| spec.conversion.keys());
        conversion.any(|field| field != "." && field != "f:strategy")
            || specs().all(|spec| spec.versions.is_none())
    }
}

/// Parses a list of CRDs' metadata.
pub fn candidates(input: Input) -> io::Result<Candidates> {
    let list: List<PartialObject> = serde_json::from_reader(input)?;
    let all = list.items.unwrap_or_default();
    let total = all.len();
    let metadata = all.into_iter().map(|object| object.metadata);
    let names: Vec<String> = metadata
        .filter(Metadata::may_convert)
        .map(|own| own.name)
        .collect();
    Ok(Candidates {
        // Each candidate takes a request of its own.
        names: (total == 0 || (total > FEW && names.len() <= total / 4)).then_some(names),
        resource_version: list.metadata.resource_version,
    })
}

#[cfg(test)]
mod tests {
    use std::io::{BufReader, Cursor, Read};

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
        let text = json!({"items": items}).to_string();
        let input: Box<dyn Read> = Box::new(Cursor::new(text));
        candidates(BufReader::new(input)).unwrap().names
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
        assert_eq!(among(49, &[]), None);
    }
}
