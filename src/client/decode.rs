//! Parses lists and watch events into the few fields that a snapshot keeps.

use std::io::{self, Read};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::error::{decode_error, status_error};
use super::reader::{Input, LARGEST_OBJECT};
use crate::k8s::objects;
use crate::k8s::objects::{
    Certificate, EndpointSlice, Namespace, NetworkPolicy, Pod, Service, Workload,
};
use crate::k8s::registration::Registration;
use crate::k8s::sample::schema;
use crate::k8s::selector::Labels;
use crate::k8s::snapshot::{ApiError, LabelsByName, Object, Update, Watched};
use crate::k8s::webhook::Kind;

pub struct Page {
    pub objects: Vec<Object>,
    pub resource_version: String,
}

pub struct Event {
    /// `None` for a bookmark.
    pub update: Option<Update>,
    pub resource_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
}

#[derive(Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
struct List<T> {
    #[serde(default)]
    metadata: Position,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct WatchEvent<T> {
    r#type: String,
    object: T,
}

/// What every watch event's object has, be it an error or a bookmark.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    metadata: Position,
    code: u16,
    message: String,
}

/// The parsers for one resource's lists and events.
#[derive(Clone, Copy)]
pub struct Decoder {
    pub list: fn(Input) -> io::Result<Page>,
    object: fn(&str) -> serde_json::Result<Object>,
}

/// A decoder that parses each object as what `$convert` takes, and stores what it returns.
macro_rules! decoder {
    ($convert:expr) => {
        Decoder {
            list: |input| {
                let List { metadata, items } = serde_json::from_reader(input)?;
                let objects = items
                    .into_iter()
                    .flatten()
                    .map($convert)
                    .map(Object::from)
                    .collect();
                Ok(Page {
                    objects,
                    resource_version: metadata.resource_version,
                })
            },
            object: |line| {
                let WatchEvent { object, .. } = serde_json::from_str(line)?;
                Ok(($convert)(object).into())
            },
        }
    };
}

impl Decoder {
    pub fn new(what: Watched) -> Self {
        use std::convert::identity;
        match what {
            Watched::Registrations(Kind::Mutating) => {
                decoder!(|configuration| Registration::admission(Kind::Mutating, configuration))
            }
            Watched::Registrations(Kind::Validating) => {
                decoder!(|configuration| Registration::admission(Kind::Validating, configuration))
            }
            Watched::Registrations(Kind::Conversion) => decoder!(Registration::conversion),
            Watched::Registrations(Kind::ApiService) => decoder!(Registration::aggregated),
            Watched::Namespaces => decoder!(identity::<Namespace>),
            Watched::Services => decoder!(identity::<Service>),
            Watched::EndpointSlices => decoder!(identity::<EndpointSlice>),
            Watched::Pods => decoder!(identity::<Pod>),
            Watched::Deployments
            | Watched::ReplicaSets
            | Watched::StatefulSets
            | Watched::DaemonSets => decoder!(identity::<Workload>),
            Watched::Events => decoder!(identity::<objects::Event>),
            Watched::NetworkPolicies => decoder!(identity::<NetworkPolicy>),
            Watched::Certificates => decoder!(identity::<Certificate>),
        }
    }

    pub fn event(self, line: &str) -> Result<Event, ApiError> {
        let WatchEvent::<Envelope> { r#type, object } =
            serde_json::from_str(line).map_err(decode_error)?;
        let decoded = || (self.object)(line).map_err(decode_error);
        let update = match r#type.as_str() {
            "ERROR" => return Err(status_error(object.code, &object.message)),
            "ADDED" | "MODIFIED" => Some(Update::Applied(decoded()?)),
            "DELETED" => Some(Update::Deleted(decoded()?)),
            _ => None,
        };
        Ok(Event {
            update,
            resource_version: object.metadata.resource_version,
        })
    }
}

fn only(object: impl Into<Object>) -> Page {
    Page {
        objects: vec![object.into()],
        resource_version: String::new(),
    }
}

/// A document that is not a list, such as discovery's.
pub fn whole<T: DeserializeOwned + Into<Object>>(input: Input) -> io::Result<Page> {
    Ok(only(serde_json::from_reader::<_, T>(input)?))
}

/// Keeps only the name and labels of each object of a list.
pub fn labels(input: Input) -> io::Result<Page> {
    #[derive(Deserialize)]
    struct Item {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        name: String,
        labels: Option<Labels>,
    }

    let List::<Item> { items, .. } = serde_json::from_reader(input)?;
    let each = items
        .into_iter()
        .flatten()
        .map(|Item { metadata }| (metadata.name, metadata.labels.unwrap_or_default()));
    Ok(only(LabelsByName(each.collect())))
}

pub fn samples(input: Input) -> io::Result<Page> {
    let mut crd = Vec::new();
    input.take(LARGEST_OBJECT as u64).read_to_end(&mut crd)?;
    Ok(only(schema::samples(&crd)?))
}
