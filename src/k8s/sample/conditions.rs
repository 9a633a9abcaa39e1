//! Changes a made-up object until it passes a webhook's `matchConditions`.

use serde_json::{Value, json};

use crate::k8s::admission::cel::{self, Truth};
use crate::k8s::admission::conditions::truth;
use crate::k8s::request::{AdmissionRequest, PROBE_NAME, RawObject};
use crate::k8s::text::is_dns_name;

/// How many changes to try for one condition, and how many of them to make together.
const MOST_CANDIDATES: usize = 60;
const MOST_PAIRS: usize = 12;

/// One thing to set, taken from the words of an expression.
#[derive(Clone)]
enum Edit<'a> {
    Name(String),
    Label(&'a str, &'a str),
    Field(Vec<&'a str>, Value),
}

/// The request as it is, or with the few changes that make each false condition true. A condition
/// that ends in an error is left to do so, since real objects would meet that error too.
pub fn satisfying(conditions: &[String], mut request: AdmissionRequest) -> AdmissionRequest {
    for expression in conditions {
        let holds = |request: &AdmissionRequest| {
            truth(expression, request, request.operation) == Truth::True
        };
        if truth(expression, &request, request.operation) != Truth::False {
            continue;
        }
        let edits = edits(expression);
        let singles = edits
            .iter()
            .take(MOST_CANDIDATES)
            .map(|edit| edit.made_to(request.clone()));
        let few = edits.iter().take(MOST_PAIRS);
        let pairs = few
            .clone()
            .flat_map(|a| few.clone().map(|b| b.made_to(a.made_to(request.clone()))));
        if let Some(changed) = singles.chain(pairs).find(holds) {
            request = changed;
        }
    }
    request
}

fn edits(expression: &str) -> Vec<Edit<'_>> {
    let mut strings = cel::strings(expression);
    strings.truncate(6);
    let values = || strings.iter().copied().chain(["true"]);
    let mut paths = cel::paths(expression, "object");
    if expression.contains("request.name") {
        paths.push(vec!["metadata", "name"]);
    }
    paths.sort();
    paths.dedup();
    let mut edits = Vec::new();
    for path in paths {
        match path[..] {
            ["metadata", "name"] => {
                let names = strings.iter().flat_map(|text| {
                    [
                        text.to_string(),
                        format!("{text}{PROBE_NAME}"),
                        format!("{PROBE_NAME}{text}"),
                    ]
                });
                edits.extend(names.filter(|name| is_dns_name(name)).map(Edit::Name));
            }
            ["metadata", map @ ("labels" | "annotations"), ref key @ ..] => {
                for key in if key.is_empty() { &strings[..] } else { key } {
                    edits.extend(
                        values()
                            .filter(|value| value != key)
                            .map(|value| match map {
                                "labels" => Edit::Label(key, value),
                                _ => Edit::Field(vec!["metadata", map, key], json!(value)),
                            }),
                    );
                }
            }
            [] | ["metadata" | "apiVersion" | "kind", ..] => {}
            _ => {
                let words = expression.split(|c: char| !c.is_ascii_alphanumeric());
                let numbers = words
                    .filter_map(|word| word.parse::<i32>().ok())
                    .flat_map(|n| [json!(n), json!(i64::from(n) + 1)]);
                let values = strings
                    .iter()
                    .map(|text| json!(text))
                    .chain(numbers)
                    .chain([json!(true), json!({})]);
                edits.extend(values.map(|value| Edit::Field(path.clone(), value)));
            }
        }
    }
    edits
}

impl Edit<'_> {
    fn made_to(&self, mut request: AdmissionRequest) -> AdmissionRequest {
        match self {
            Self::Name(name) => request.name.clone_from(name),
            Self::Label(key, value) => {
                _ = request.labels.insert(key.to_string(), value.to_string())
            }
            Self::Field(path, value) => {
                let mut object = request.raw.value();
                set(&mut object, path, value.clone());
                request.raw = RawObject::new(object);
            }
        }
        request
    }
}

/// Sets a field, and makes the objects on the way to it.
fn set(object: &mut Value, path: &[&str], value: Value) {
    match (path, object) {
        ([], object) => *object = value,
        ([first, rest @ ..], object @ (Value::Null | Value::Object(_))) => {
            set(&mut object[*first], rest, value)
        }
        _ => {}
    }
}
