//! Property: for any CRD the gate builds an object that the API server accepts, or says that it could not.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use crate::lab::seeded::{generate, seed};
use crate::lab::*;

const SCHEMAS: usize = 40;
const FORMATS: &[&str] = &[
    "date-time",
    "date",
    "duration",
    "byte",
    "uri",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "cidr",
    "mac",
    "uuid",
];
const PATTERNS: &[&str] = &[
    "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$",
    r"^v\d+\.\d+$",
    "^([0-9]+(ms|s|m|h))+$",
    "^(http|https)://.+",
    "[A-Z]{3}",
    r"^[^\s/]+/[^\s/]+$",
];

fn string() -> impl Strategy<Value = Value> {
    let text = prop_oneof![
        (0..12_u32, option::of(0..8_u32)).prop_map(
            |(least, more)| json!({"minLength": least, "maxLength": more.map(|more| least + more)})
        ),
        select(FORMATS).prop_map(|format| json!({"format": format})),
        (select(PATTERNS), option::of(0..12_u32))
            .prop_map(|(pattern, least)| json!({"pattern": pattern, "minLength": least})),
        option::of(Just("slow"))
            .prop_map(|default| json!({"enum": ["fast", "slow", "off"], "default": default})),
    ];
    text.prop_map(|limits| json!({"type": "string"}).with(limits))
}

fn number() -> impl Strategy<Value = Value> {
    let kind = select(&["integer", "number"][..]);
    (
        kind,
        -50..50,
        option::of(14..40),
        any::<[bool; 2]>(),
        option::of(2..7),
    )
        .prop_map(|(kind, least, span, [above, below], step)| {
            json!({"type": kind}).with(
                json!({"minimum": least, "exclusiveMinimum": above, "multipleOf": step,
                "maximum": span.map(|span| least + span), "exclusiveMaximum": span.map(|_| below)}),
            )
        })
}

fn scalar() -> impl Strategy<Value = Value> {
    prop_oneof![4 => string(), 3 => number(), 1 => Just(json!({"type": "boolean"}))]
}

fn record(field: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    (
        vec((field, prop::bool::weighted(0.7)), 1..5),
        prop::bool::weighted(0.2),
    )
        .prop_map(|(fields, choice)| {
            let name = |index: usize| format!("field{index}");
            let required: Vec<_> = (0..fields.len())
                .filter(|index| fields[*index].1)
                .map(name)
                .collect();
            let properties: Value = fields
                .into_iter()
                .enumerate()
                .map(|(index, (field, _))| (name(index), field))
                .collect();
            let record = json!({"type": "object", "required": required, "properties": properties});
            let one_of = json!({"oneOf": [{"required": ["left"]}, {"required": ["right"]}],
            "properties": {"left": {"type": "string"}, "right": {"type": "integer"}}});
            if choice { record.with(one_of) } else { record }
        })
}

fn field() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        10 => scalar(),
        1 => Just(json!({"x-kubernetes-int-or-string": true})),
        1 => Just(json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})),
        1 => Just(json!({"type": "object", "x-kubernetes-embedded-resource": true,
            "x-kubernetes-preserve-unknown-fields": true})),
        1 => (scalar(), 0..3).prop_map(|(item, least)| {
            json!({"type": "array", "x-kubernetes-list-type": "set", "minItems": least, "items": item})
        }),
    ];
    leaf.prop_recursive(2, 8, 3, |inner| {
        prop_oneof![
            record(inner.clone()),
            (inner.clone(), 0..3).prop_map(
                |(item, least)| json!({"type": "array", "minItems": least, "items": item})
            ),
            (inner, 0..3).prop_map(|(value, least)| {
                json!({"type": "object", "minProperties": least, "additionalProperties": value})
            }),
        ]
    })
}

/// Some have a CEL rule: one that an optional field meets, one that quotes the value it wants, or one that hides it.
fn spec() -> impl Strategy<Value = Value> {
    let rule = option::weighted(
        0.25,
        select(
            &[
                "has(self.note)",
                "has(self.note) && self.note == 'sesame'",
                "has(self.note) && self.note + 'e' == 'sesame'",
            ][..],
        ),
    );
    (record(field()), rule).prop_map(|(spec, rule)| {
        spec.with(json!({"properties": {"note": {"type": "string"}},
            "x-kubernetes-validations": rule.map(|rule| [json!({"rule": rule})])}))
    })
}

#[test]
fn generated_schemas_earn_called_or_the_gate_says_why_not() {
    let mut rig = Rig::new("schemas");
    rig.pod().service();
    let cases: Vec<_> = generate(0, SCHEMAS, spec())
        .into_iter()
        .enumerate()
        .collect();
    let group = |index: usize| format!("s{index}.{}", rig.group);
    let mut entries = vec![rig.entry("marker")];
    for (index, spec) in &cases {
        let names = json!({"metadata": {"name": format!("widgets.{}", group(*index))}, "spec": {"group": group(*index)}});
        rig.own(CRDS, &rig.crd_object(spec, &["v1"]).with(names));
        let rules = json!({"rules": [rule(&group(*index), "widgets")], "timeoutSeconds": 30});
        entries.push(
            rig.entry(&format!("s{index}"))
                .with(rules)
                .with(at_path(&format!("/s{index}"))),
        );
    }
    rig.configuration(VALIDATING, &rig.name, &entries);
    rig.until_called();

    let called = in_parallel(3, &cases, |(index, spec)| {
        let discovery = format!("/apis/{}/v1", group(*index));
        eventually("the CRD is served", || {
            rig.api
                .send("GET", &discovery, None)
                .text
                .contains("widgets")
        });
        let finished = rig
            .gate(&[
                "wait",
                &format!("vwc/{}", rig.name),
                "--webhook",
                &group(*index),
            ])
            .run();
        let path = format!("/s{index}");
        let reached = rig
            .requests()
            .iter()
            .any(|request| request.path == path && request.is_from_api_server());
        let entry = finished.assert_ready().webhook(&group(*index));
        let context = format!("seed {}, schema {spec}: {finished}", seed());
        assert_eq!(
            entry["proof"],
            if reached { "called" } else { "routed" },
            "{context}"
        );
        if !reached {
            let said = format!("{} {}", entry["hint"], entry["warnings"]);
            println!("schemas: {index} fell back: {said}");
            assert!(
                said.contains("--probe") && said.contains("valid"),
                "{context}"
            );
        }
        reached
    });
    let earned = called.iter().filter(|called| **called).count();
    println!("schemas: {earned} of {SCHEMAS} earned called");
    assert!(earned >= SCHEMAS / 2, "most should earn called");
    assert!(
        earned < SCHEMAS,
        "a few should fall back, for their CEL rules"
    );
}
