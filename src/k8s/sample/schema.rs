//! Builds custom resources from a CRD's OpenAPI schema.
//!
//! There are up to three objects for each version, and the gate moves on to the next when the API
//! server refuses one, as it may for a rule that cannot be evaluated here.

use std::cell::Cell;
use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::openapi::{Additional, Definition, Schema};
use super::pattern;
use super::scalars::{formatted, number};
use crate::k8s::admission::cel::{self, Truth};
use crate::k8s::request::RawObject;
use crate::k8s::snapshot::Samples;

/// The most values, plus a value for each 16 characters, in one object. A schema may demand billions.
const BUDGET: usize = 4000;
/// Of CEL rules, for one object.
const MOST_EVALUATIONS: usize = 2000;
/// How many values are tried for a field that breaks a rule.
const FEW_VALUES: usize = 3;

/// The CRD is read twice, for its schemas and for the rest.
pub fn samples(crd: &[u8]) -> serde_json::Result<Samples> {
    let Definition { spec } = serde_json::from_slice(crd)?;
    let versions = spec.versions.into_iter();
    Ok(Samples {
        by_version: versions
            .map(|version| (version.name, objects(&version.schema.root)))
            .collect(),
        crd: serde_json::from_slice(crd)?,
    })
}

/// With a `spec`, as real objects have; with only what is required; and with each field of `spec` filled in.
fn objects(root: &Schema) -> Vec<RawObject> {
    let mut objects = Vec::new();
    for spec in [Some(Fill::Required), None, Some(Fill::Optional)] {
        let builder = Builder {
            left: Cell::new(BUDGET),
            evaluations_left: Cell::new(MOST_EVALUATIONS),
        };
        let object = builder
            .object(root, 0, Fill::Required)
            .and_then(|mut object| {
                if let Some((fill, schema)) = spec.zip(root.properties.get("spec")) {
                    object.insert("spec".into(), builder.value(schema, 0, fill)?);
                }
                object.remove("metadata");
                Some(RawObject::new(object.into()))
            });
        objects.extend(object.filter(|object| !objects.contains(object)));
    }
    objects
}

#[derive(Clone, Copy, PartialEq)]
enum Fill {
    Required,
    /// Optional fields too, at this level only.
    Optional,
}

struct Builder {
    left: Cell<usize>,
    evaluations_left: Cell<usize>,
}

impl Builder {
    fn spend(&self, cost: usize) -> Option<()> {
        self.left.set(self.left.get().checked_sub(cost)?);
        Some(())
    }

    /// Different values of `variant` give different results where the schema has room for that.
    fn value(&self, schema: &Schema, variant: usize, fill: Fill) -> Option<Value> {
        let value = self.by_type(schema, variant, fill)?;
        Some(self.validated(schema, value))
    }

    /// Makes the one change at a time that leaves the fewest of the schema's own rules broken.
    fn validated(&self, schema: &Schema, mut value: Value) -> Value {
        let mut broken = self.broken_rules(schema, &value);
        while let Some(rule) = broken.first() {
            let candidates = self.alternatives(schema, rule, &value).into_iter();
            let judged =
                candidates.map(|candidate| (self.broken_rules(schema, &candidate), candidate));
            match judged.min_by_key(|(rules, _)| rules.len()) {
                Some(better) if better.0.len() < broken.len() => (broken, value) = better,
                _ => break,
            }
        }
        value
    }

    fn broken_rules<'a>(&self, schema: &'a Schema, value: &Value) -> Vec<&'a str> {
        let is_broken = |rule: &&str| {
            let Some(left) = self.evaluations_left.get().checked_sub(1) else {
                return true;
            };
            self.evaluations_left.set(left);
            // A rule on `oldSelf` is about updates, and is unknown here.
            matches!(
                cel::evaluate(rule, &[("self", value)]),
                Truth::False | Truth::NoSuchKey(_)
            )
        };
        schema
            .validations
            .iter()
            .map(|validation| validation.rule.as_str())
            .filter(is_broken)
            .collect()
    }

    /// The value with a field that the rule names set, set otherwise or left out, or with two set.
    fn alternatives(&self, schema: &Schema, rule: &str, value: &Value) -> Vec<Value> {
        let literals = || {
            cel::strings(rule)
                .into_iter()
                .take(FEW_VALUES)
                .map(Value::from)
        };
        let others = |schema: &Schema| -> Vec<Value> {
            (0..FEW_VALUES)
                .filter_map(|variant| self.by_type(schema, variant, Fill::Required))
                .collect()
        };
        let Value::Object(object) = value else {
            return literals()
                .filter(|_| value.is_string())
                .chain(others(schema))
                .collect();
        };
        let with = |object: &Map<String, Value>, name: &str, field: Value| {
            let mut changed = object.clone();
            changed.insert(name.into(), field);
            changed
        };
        let named: BTreeSet<&str> = cel::paths(rule, "self")
            .iter()
            .filter_map(|path| path.first().copied())
            .collect();
        let (mut changed, mut additions) = (Vec::new(), Vec::new());
        for (name, property) in named
            .into_iter()
            .filter_map(|name| schema.properties.get_key_value(name))
        {
            if !object.contains_key(name) {
                additions.extend(
                    self.value(property, 0, Fill::Required)
                        .map(|field| (name, field)),
                );
            } else if !schema.required.contains(name) && property.default.is_none() {
                changed.push(
                    object
                        .clone()
                        .into_iter()
                        .filter(|(property, _)| property != name)
                        .collect(),
                );
            }
            if !matches!(property.r#type.as_str(), "object" | "array") {
                let texts = literals()
                    .filter(|_| property.r#type == "string" && property.r#enum.is_empty());
                changed.extend(
                    others(property)
                        .into_iter()
                        .chain(texts)
                        .map(|field| with(object, name, field)),
                );
            }
        }
        let singles: Vec<_> = additions
            .iter()
            .map(|(name, field)| with(object, name, field.clone()))
            .collect();
        let pairs: Vec<_> = singles
            .iter()
            .take(FEW_VALUES)
            .flat_map(|single| {
                additions
                    .iter()
                    .map(|(name, field)| with(single, name, field.clone()))
            })
            .collect();
        singles
            .into_iter()
            .chain(changed)
            .chain(pairs)
            .map(Value::Object)
            .collect()
    }

    fn by_type(&self, schema: &Schema, variant: usize, fill: Fill) -> Option<Value> {
        self.spend(1)?;
        if let Some(default) = schema
            .default
            .as_ref()
            .filter(|default| variant == 0 && !default.is_object())
        {
            return Some(default.clone());
        }
        if let Some(choices) = schema
            .branches()
            .map(|branch| &branch.r#enum)
            .find(|choices| !choices.is_empty())
        {
            return choices.get(variant % choices.len()).cloned();
        }
        match schema.r#type.as_str() {
            _ if schema.int_or_string && schema.pattern.is_none() => number(schema, variant, true),
            "string" => self.string(schema, variant),
            "integer" => number(schema, variant, true),
            "number" => number(schema, variant, false),
            "boolean" => Some(json!(variant % 2 == 1)),
            "array" => self.array(schema),
            _ if schema.int_or_string => self.string(schema, variant),
            _ => self.object(schema, variant, fill).map(Value::Object),
        }
    }

    fn string(&self, schema: &Schema, variant: usize) -> Option<Value> {
        self.spend(schema.min_length / 16)?;
        let most = schema.max_length.unwrap_or(usize::MAX);
        let least = schema.min_length.max(1).min(most);
        let text = match (
            formatted(&schema.format, variant),
            schema.branches().find_map(|b| b.pattern.as_ref()),
        ) {
            (Some(text), _) => text,
            (None, Some(pattern)) => pattern::matching(pattern, least, variant)?,
            (None, None) => pattern::matching("^[a-z]*$", least.max(5.min(most)), variant)?,
        };
        (schema.min_length..=most)
            .contains(&text.chars().count())
            .then(|| text.into())
    }

    fn array(&self, schema: &Schema) -> Option<Value> {
        // A list that must be there is seldom meant to be empty.
        let count = schema
            .min_items
            .max(1)
            .min(schema.max_items.unwrap_or(usize::MAX));
        let unique = matches!(schema.list_type.as_str(), "set" | "map");
        let anything = Schema::default();
        let item = |n: usize| {
            self.value(
                schema.items.as_deref().unwrap_or(&anything),
                n * usize::from(unique),
                Fill::Required,
            )
        };
        match (0..count).map(item).collect::<Option<Vec<Value>>>() {
            Some(items)
                if !unique
                    || items
                        .iter()
                        .map(Value::to_string)
                        .collect::<BTreeSet<_>>()
                        .len()
                        == count =>
            {
                Some(items.into())
            }
            _ => (schema.min_items == 0).then(|| json!([])),
        }
    }

    fn object(&self, schema: &Schema, variant: usize, fill: Fill) -> Option<Map<String, Value>> {
        let anything = Schema::default();
        let additional = match &schema.additional_properties {
            Some(Additional::Schema(additional)) => additional,
            _ => &anything,
        };
        let mut object = Map::new();
        for name in schema.branches().flat_map(|branch| &branch.required) {
            let property = schema.properties.get(name).map_or(additional, Box::as_ref);
            object.insert(name.clone(), self.value(property, variant, Fill::Required)?);
        }
        for (name, property) in &schema.properties {
            // Defaults are written out for the webhooks that get the object without the API server.
            let wanted = property.default.is_some()
                || fill == Fill::Optional
                || object.len() < schema.min_properties;
            if wanted
                && !object.contains_key(name)
                && object.len() < schema.max_properties.unwrap_or(usize::MAX)
            {
                object.extend(
                    self.value(property, 0, Fill::Required)
                        .map(|value| (name.clone(), value)),
                );
            }
        }
        if let Some(Value::Object(default)) = &schema.default {
            object.extend(default.clone());
        }
        if object.len() < schema.min_properties && !schema.properties.is_empty() {
            return None;
        }
        for n in object.len()..schema.min_properties {
            object.insert(
                format!("key{n}"),
                self.value(additional, 0, Fill::Required)?,
            );
        }
        if schema.embedded_resource {
            object.insert("apiVersion".into(), json!("v1"));
            object.insert("kind".into(), json!("ConfigMap"));
            object.insert("metadata".into(), json!({"name": "probe"}));
        }
        Some(object)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn built(spec: Value) -> Vec<Value> {
        let root = json!({"type": "object", "required": ["spec"], "properties": {"spec": spec}});
        objects(&serde_json::from_value(root).unwrap())
            .iter()
            .map(|object| object.value()["spec"].clone())
            .collect()
    }

    #[test]
    fn fills_what_is_required_or_defaulted_and_then_the_rest() {
        let spec = json!({"type": "object", "required": ["size", "peers"], "oneOf": [{"required": ["mode"]}], "properties": {
            "size": {"type": "integer", "minimum": 3, "exclusiveMinimum": true, "multipleOf": 3},
            "peers": {"type": "array", "minItems": 2, "x-kubernetes-list-type": "set", "items": {"type": "string", "maxLength": 2}},
            "mode": {"type": "string", "enum": ["fast"]},
            "retries": {"type": "integer", "default": 7},
            "note": {"type": "string"}}});
        let lean = json!({"size": 6, "peers": ["aa", "bb"], "mode": "fast", "retries": 7});
        let mut full = lean.clone();
        full["note"] = json!("aaaaa");
        assert_eq!(built(spec), [lean, full]);
    }

    #[test]
    fn meets_the_common_validation_rules() {
        let text = json!({"type": "string"});
        let properties = json!({"a": text, "b": text, "mode": {"type": "string", "enum": ["x", "y"]}, "size": {"type": "integer"}});
        for (rule, required, expected) in [
            (
                "has(self.a) != has(self.b)",
                json!([]),
                json!({"a": "aaaaa"}),
            ),
            (
                "[has(self.a), has(self.b)].exists_one(set, set)",
                json!([]),
                json!({"a": "aaaaa"}),
            ),
            (
                "(has(self.a) ? 1 : 0) + (has(self.b) ? 1 : 0) == 1",
                json!([]),
                json!({"a": "aaaaa"}),
            ),
            (
                "has(self.a) && has(self.b)",
                json!([]),
                json!({"a": "aaaaa", "b": "aaaaa"}),
            ),
            (
                "self.mode == 'x' ? has(self.b) : true",
                json!(["mode"]),
                json!({"mode": "x", "b": "aaaaa"}),
            ),
            (
                "self.a.startsWith('s3://')",
                json!(["a"]),
                json!({"a": "s3://"}),
            ),
            ("self.size > 1", json!(["size"]), json!({"size": 2})),
            ("self == oldSelf", json!([]), json!({})),
        ] {
            let spec = json!({"type": "object", "properties": properties, "required": required, "x-kubernetes-validations": [{"rule": rule}]});
            assert_eq!(built(spec)[0], expected, "{rule}");
        }
    }

    #[test]
    fn gives_up_on_what_cannot_be_built() {
        for spec in [
            json!({"type": "array", "minItems": 4_000_000_000_u64, "items": {"type": "integer"}}),
            json!({"type": "string", "minLength": 4_000_000_000_u64}),
            json!({"type": "integer", "minimum": 5, "maximum": 4}),
        ] {
            assert_eq!(built(spec), Vec::<Value>::new());
        }
    }
}
