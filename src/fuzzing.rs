//! One entry point to every parser of outside input, for the fuzzer and for a seeded property.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde_json::json;

use crate::client::config;
use crate::k8s::admission::call_error::CallError;
use crate::k8s::admission::{answer, pasted, reply};
use crate::k8s::manifest;
use crate::k8s::objects::Status;
use crate::k8s::observation::{Response, Scrape};
use crate::k8s::pki::bundle::{self, Trust};
use crate::k8s::pki::x509;
use crate::k8s::sample::schema;
use crate::k8s::webhook::Kind;
use crate::k8s::{duration, selector, target, text};

/// Gives the bytes to one parser, chosen by the first of them. None may panic.
pub fn parse_anything(bytes: &[u8]) {
    let Some((choice, bytes)) = bytes.split_first() else {
        return;
    };
    let words = String::from_utf8_lossy(bytes);
    match choice % 10 {
        0 => {
            let _ = target::parse(&words.split(' ').map(String::from).collect::<Vec<_>>());
            let _ = (duration::parse(&words), selector::validate(&words));
            pasted::targets(&words);
            assert!(!text::quoted(&words).contains(char::is_control));
        }
        1 => {
            for code in [200, 403, 500] {
                let status = Some(Status {
                    message: words.to_string(),
                    ..Status::default()
                });
                let reply = Ok(Response {
                    code,
                    status,
                    ..Response::default()
                });
                let _ = (
                    reply::admission(&reply),
                    reply::proxied(&reply),
                    CallError::parse(&words),
                );
            }
        }
        2 => {
            let _ = Scrape::read(bytes, None).map(|scrape| scrape.since(&Scrape::default()));
        }
        3 | 4 => {
            let object = json!({"kind": "Pod", "metadata": {"name": "a"}, "list": [1]});
            let sent = json!({"apiVersion": "a/v1", "kind": "R", "request": {"uid": "u", "object": object, "objects": [object]}});
            let patch = STANDARD.encode(bytes);
            let response =
                json!({"uid": "u", "allowed": true, "patchType": "JSONPatch", "patch": patch});
            let patching =
                json!({"apiVersion": "a/v1", "kind": "R", "response": response}).to_string();
            let body = if choice % 10 == 3 {
                bytes
            } else {
                patching.as_bytes()
            };
            for kind in [Kind::Mutating, Kind::Conversion] {
                let _ = (
                    answer::check(kind, &sent, 200, b"", body),
                    answer::check(kind, &sent, 200, bytes, b"{}"),
                );
            }
        }
        5 => {
            // A chain is certificates one after another, the last of which is the root.
            let mut chain = Vec::new();
            let mut rest = bytes;
            while let [0x30, 0x82, high, low, ..] = rest
                && let Some((der, after)) =
                    rest.split_at_checked(4 + usize::from(u16::from_be_bytes([*high, *low])))
            {
                chain.push(der);
                rest = after;
            }
            let trust = Trust::Roots(vec![chain.last().unwrap_or(&bytes).to_vec()]);
            let _ = x509::verify(
                &chain,
                &trust,
                "a.b.svc",
                Timestamp::UNIX_EPOCH + jiff::SignedDuration::from_hours(500_000),
            );
            let _ = bundle::read(Some(&STANDARD.encode(bytes)));
        }
        6 => _ = manifest::parse("file", bytes),
        7 => _ = schema::samples(bytes),
        8 => _ = config::parse_only(bytes),
        _ => {
            // Whatever is read as YAML must have been written as valid JSON.
            if let Err(fault) = manifest::yaml::documents(&words) {
                assert!(!fault.reason.contains("not valid JSON"), "{fault:?}");
            }
        }
    }
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    pub fn seeded(cases: u32) -> Config {
        Config {
            cases,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        }
    }

    /// A valid input for each parser, so that a few changes get deep into it.
    fn valid_inputs() -> Vec<Vec<u8>> {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
        let mut ca = rcgen::CertificateParams::new([]).unwrap();
        ca.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Constrained(0));
        ca.name_constraints = Some(rcgen::NameConstraints {
            permitted_subtrees: vec![rcgen::GeneralSubtree::DnsName("svc".into())],
            excluded_subtrees: vec![],
        });
        let root = ca.self_signed(&key).unwrap();
        let leaf = rcgen::CertificateParams::new(["a.b.svc".into()])
            .unwrap()
            .signed_by(&key, &rcgen::Issuer::new(ca, &key))
            .unwrap();
        let property = json!({"type": "string", "pattern": "^(a|[0-9]{2,})+$", "minLength": 3});
        let list = json!({"type": "array", "minItems": 2, "x-kubernetes-list-type": "set", "items": {"type": "integer", "minimum": 1, "multipleOf": 3}});
        let schema = json!({"required": ["a", "b"], "properties": {"a": property, "b": list}});
        let inputs: [(u8, Vec<u8>); 12] = [
            (0, "services.v1./ns/name vwc/a".into()),
            (0, "1h2m3.5s".into()),
            (1, r#"Internal error occurred: failed calling webhook "a": failed to call webhook: Post "https://a.b.svc:443/": EOF"#.into()),
            (2, r#"apiserver_admission_webhook_request_total{code="200",name="a",rejected="false",type="admit"} 1e+06"#.into()),
            (3, r#"{"apiVersion": "a/v1", "kind": "R", "response": {"uid": "u", "allowed": false, "status": {"code": 403}}}"#.into()),
            (4, r#"[{"op": "copy", "from": "/metadata", "path": "/list/-"}, {"op": "replace", "path": "/a~1b"}]"#.into()),
            (5, [leaf.der().to_vec(), root.der().to_vec()].concat()),
            (5, root.pem().into()),
            (6, "---\napiVersion: v1\nkind: List\nitems:\n- &a {apiVersion: v1, kind: Pod, metadata: {labels: {a: b}}}\n- *a\n".into()),
            (7, json!({"spec": {"versions": [{"name": "v1", "schema": {"openAPIV3Schema": schema}}]}}).to_string().into()),
            (8, "current-context: c\ncontexts: [{name: c, context: {cluster: k, user: u}}]\nclusters: [{name: k, cluster: {server: 'https://u:p@[::1]:1/a', certificate-authority-data: YQ==}}]\nusers:\n- name: u\n  user: {as: a, as-user-extra: {a/b: [c]}, exec: {apiVersion: client.authentication.k8s.io/v1, command: ./a, env: [{name: a}]}}\n".into()),
            (9, "a: &a {on: 0x1F, 1e7: !!float 1_0, b: \"it\\'s!,\"}\nb:\n  <<: [*a, {c: !!binary YQ==}]\n  d: |+\n    e\n--- [-, ~]".into()),
        ];
        inputs
            .into_iter()
            .map(|(choice, bytes)| [vec![choice], bytes].concat())
            .collect()
    }

    proptest! {
        #![proptest_config(seeded(3000))]

        #[test]
        fn no_parser_panics(mut input in prop::sample::select(valid_inputs()), changes in prop::collection::vec(any::<(Index, Option<u8>)>(), 0..4)) {
            for (at, byte) in changes {
                let at = 1 + at.index(input.len() - 1);
                match byte {
                    Some(byte) => input[at] = byte,
                    None => _ = input.remove(at),
                }
            }
            parse_anything(&input);
        }
    }
}
