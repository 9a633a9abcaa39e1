//! The first release's chart values: each keeps its default, and the schema still takes what it took.

use serde_json::{Value, json};

const FIRST_VALUES: &str = include_str!("values.yaml");
const VALUES: &str = include_str!("../../../helm-hook/values.yaml");
const SCHEMA: &str = include_str!("../../../helm-hook/values.schema.json");

const WORDS: [(&str, &str); 5] = [
    ("mode", "post-install pre-install argocd job init-container"),
    ("onTimeout", "fail continue"),
    ("require", "direct routed called"),
    ("probe.expect", "answer allow deny"),
    ("image.pullPolicy", "Always IfNotPresent Never"),
];

/// The values that take more than the type of their default. `[]` stands for the items of a list, and `*` for
/// those of a map.
const TYPES: [(&str, &str); 11] = [
    ("timeout", "string integer"),
    ("image.tag", "string integer"),
    ("global.imageRegistry", "string null"),
    ("global.imagePullSecrets.[]", "string object"),
    ("imagePullSecrets.[]", "string object"),
    ("extraArgs.[]", "string integer"),
    ("labels.*", "string boolean number"),
    ("annotations.*", "string boolean number"),
    ("podLabels.*", "string boolean number"),
    ("podAnnotations.*", "string boolean number"),
    ("serviceAccount.annotations.*", "string boolean number"),
];

/// What the schema says of the value at this path.
fn rule<'a>(schema: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(schema, |rule, key| {
        let rule = match key {
            "[]" => &rule["items"],
            "*" => &rule["additionalProperties"],
            key => &rule["properties"][key],
        };
        let reference = rule["$ref"].as_str();
        reference.map_or(rule, |to| schema.pointer(&to[1..]).unwrap())
    })
}

fn assert_kept(path: &str, first: &Value, now: Option<&Value>) {
    let now = now.unwrap_or_else(|| panic!("{path} is gone"));
    match first.as_object().filter(|fields| !fields.is_empty()) {
        None => assert_eq!(now, first, "{path}"),
        Some(fields) => {
            for (key, first) in fields {
                assert_kept(&format!("{path}.{key}"), first, now.get(key));
            }
        }
    }
}

#[test]
fn every_value_but_the_proof_keeps_its_default() {
    let [mut first, now]: [Value; 2] =
        [FIRST_VALUES, VALUES].map(|text| serde_saphyr::from_str(text).unwrap());
    assert_eq!(first.as_object().unwrap().len(), 29);
    // The default proof is now the strongest, and /metrics comes with it.
    json_patch::merge(
        &mut first,
        &json!({"require": null, "rbac": {"metrics": null}}),
    );
    assert_kept("", &first, Some(&now));
}

#[test]
fn the_schema_takes_the_same_words_and_types() {
    let schema: Value = serde_json::from_str(SCHEMA).unwrap();
    for (keyword, table) in [("enum", &WORDS[..]), ("type", &TYPES[..])] {
        for (path, words) in table {
            let allowed = rule(&schema, path)[keyword].as_array().expect(path);
            for word in words.split(' ') {
                assert!(allowed.contains(&word.into()), "{path}: {word}");
            }
        }
    }
}
