//! The few fields that are read from a request or an answer, which may be JSON or Kubernetes' protobuf.

use std::collections::BTreeMap;

use prost::Message;
use serde::Deserialize;

use crate::k8s::objects::or_default;

const MAGIC: &[u8] = b"k8s\0";

/// `runtime.Unknown`, which wraps every object.
#[derive(Message)]
#[prost(skip_debug)]
struct Envelope {
    #[prost(bytes = "vec", tag = "2")]
    raw: Vec<u8>,
}

#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "6")]
    pub resource_version: String,
    #[prost(btree_map = "string, string", tag = "11")]
    #[serde(deserialize_with = "or_default")]
    pub labels: BTreeMap<String, String>,
}

#[derive(Deserialize, Message)]
struct AnyObject {
    #[prost(message, tag = "1")]
    metadata: Option<Metadata>,
}

#[derive(Deserialize, Message)]
struct Status {
    #[prost(string, tag = "3")]
    message: String,
}

#[cfg(feature = "run")]
/// A ConfigMap, or in protobuf a Secret too, as long as its values are text.
#[derive(Deserialize, Message)]
#[prost(skip_debug)]
struct WithData {
    #[prost(btree_map = "string, string", tag = "2")]
    data: BTreeMap<String, String>,
}

fn decode<T: Message + Default + for<'a> Deserialize<'a>>(body: &[u8]) -> Option<T> {
    match body.strip_prefix(MAGIC) {
        Some(envelope) => T::decode(&*Envelope::decode(envelope).ok()?.raw).ok(),
        None => serde_json::from_slice(body).ok(),
    }
}

pub fn metadata(body: &[u8]) -> Metadata {
    let object: Option<AnyObject> = decode(body);
    object
        .and_then(|object| object.metadata)
        .unwrap_or_default()
}

/// The message of a Status.
pub fn message(body: &[u8]) -> String {
    let status: Option<Status> = decode(body);
    status.map(|status| status.message).unwrap_or_default()
}

/// One value of a Secret or a ConfigMap.
#[cfg(feature = "run")]
pub fn data(body: &[u8], key: &str, is_secret: bool) -> Option<Vec<u8>> {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;

    let value = decode::<WithData>(body)?.data.remove(key)?;
    if is_secret && !body.starts_with(MAGIC) {
        return STANDARD.decode(value).ok();
    }
    Some(value.into_bytes())
}

#[cfg(all(test, feature = "run"))]
mod tests {
    use super::*;

    #[test]
    fn reads_a_secret_in_either_encoding() {
        let protobuf = b"k8s\0\x0a\x0c\x0a\x02v1\x12\x06Secret\x12\x17\
            \x0a\x0e\x0a\x01s\x32\x017\x5a\x06\x0a\x01a\x12\x01b\x12\x05\x0a\x01k\x12\x00";
        let json = br#"{"metadata": {"name": "s", "resourceVersion": "7", "labels": {"a": "b"}},
            "data": {"k": ""}}"#;
        for body in [&protobuf[..], &json[..]] {
            let found = metadata(body);
            assert_eq!((&*found.name, &*found.resource_version), ("s", "7"));
            assert_eq!(found.labels["a"], "b");
            assert_eq!(data(body, "k", true), Some(Vec::new()));
        }
        assert_eq!(
            data(br#"{"data": {"k": "eA=="}}"#, "k", true).unwrap(),
            b"x"
        );
        assert_eq!(metadata(&protobuf[..30]).name, "");
    }
}
