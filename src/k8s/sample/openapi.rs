//! The parts of a CRD's OpenAPI schema that constrain a value.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::k8s::objects::or_default;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Definition {
    pub spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Version {
    pub name: String,
    pub schema: Validation,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Validation {
    #[serde(rename = "openAPIV3Schema")]
    pub root: Schema,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Schema {
    pub r#type: String,
    pub format: String,
    pub default: Option<Value>,
    pub r#enum: Vec<Value>,
    pub pattern: Option<String>,
    pub min_length: usize,
    pub max_length: Option<usize>,
    pub minimum: Option<f64>,
    pub maximum: Option<f64>,
    pub exclusive_minimum: bool,
    pub exclusive_maximum: bool,
    pub multiple_of: Option<f64>,
    pub items: Option<Box<Schema>>,
    pub min_items: usize,
    pub max_items: Option<usize>,
    #[serde(deserialize_with = "or_default")]
    pub properties: BTreeMap<String, Box<Schema>>,
    pub additional_properties: Option<Additional>,
    pub required: Vec<String>,
    pub min_properties: usize,
    pub max_properties: Option<usize>,
    pub all_of: Vec<Schema>,
    pub any_of: Vec<Schema>,
    pub one_of: Vec<Schema>,
    #[serde(rename = "x-kubernetes-int-or-string")]
    pub int_or_string: bool,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    pub embedded_resource: bool,
    #[serde(rename = "x-kubernetes-list-type")]
    pub list_type: String,
    #[serde(rename = "x-kubernetes-validations")]
    pub validations: Vec<ValidationRule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ValidationRule {
    pub rule: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Additional {
    Schema(Box<Schema>),
    Any(serde::de::IgnoredAny),
}

impl Schema {
    /// The schema, and the parts of its `allOf`, `anyOf` and `oneOf` that a value is built to meet.
    pub fn branches(&self) -> impl Iterator<Item = &Self> {
        [self]
            .into_iter()
            .chain(&self.all_of)
            .chain(self.any_of.first())
            .chain(self.one_of.first())
    }
}
