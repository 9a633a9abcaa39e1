//! The objects that the gate reads from a file, beside those that kubectl would send.

use std::process::Command;

use super::reader::objects::for_each_object;
use super::{editors, forms, generated};
use crate::lab::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Agreement {
    Same,
    BothRefuse,
    /// With a line and a cause.
    OnlyTheGateRefuses,
}

fn kubectl_reads(bytes: &[u8]) -> Result<Vec<Value>, String> {
    let mut kubectl = Command::new("kubectl");
    kubectl.args("create --dry-run=client --validate=false -o json -f -".split(' '));
    let outcome = Running::start(kubectl, bytes.into()).finish();
    if outcome.code != Some(0) {
        return Err(outcome.stderr);
    }
    let objects = serde_json::Deserializer::from_str(&outcome.stdout).into_iter();
    let objects: Vec<Value> = objects.map(Result::unwrap).collect();
    // Validation is off, so that a field may have any name. This is the one check of it that precedes the server.
    if objects.iter().any(|object| object["apiVersion"].is_null()) {
        return Err("apiVersion not set".into());
    }
    Ok(objects)
}

fn the_gate_reads(bytes: &[u8]) -> Result<Vec<Value>, String> {
    let mut objects = Vec::new();
    let read = for_each_object(bytes, &mut |_, object| {
        objects.push(object);
        Ok(())
    });
    match read {
        Ok(()) if objects.is_empty() => Err("it holds no object".into()),
        Ok(()) => Ok(objects),
        Err(fault) => {
            assert!(fault.line > 0 && !fault.reason.is_empty(), "{fault:?}");
            Err(format!("line {}: {}", fault.line, fault.reason))
        }
    }
}

/// kubectl goes on to place each object, by the scope that the cluster tells it.
fn placed(mut object: Value) -> Value {
    let namespace = &object["metadata"]["namespace"];
    if object["kind"] == "ClusterRole" {
        object.with(json!({"metadata": {"namespace": null}}))
    } else if namespace.is_null() || namespace == "" {
        object["metadata"]["namespace"] = json!("default");
        object
    } else {
        object
    }
}

/// Fails on a silent difference, which includes taking a file that kubectl refuses.
fn compare(bytes: &[u8]) -> Result<Agreement, String> {
    let ours =
        the_gate_reads(bytes).map(|objects| objects.into_iter().map(placed).collect::<Vec<_>>());
    match (kubectl_reads(bytes), ours) {
        (Ok(theirs), Ok(ours)) if theirs == ours => Ok(Agreement::Same),
        (Err(_), Err(_)) => Ok(Agreement::BothRefuse),
        (Ok(_), Err(why)) if why.starts_with("line ") => Ok(Agreement::OnlyTheGateRefuses),
        (theirs, ours) => Err(format!(
            "\n  kubectl: {}\n  the gate: {}",
            json!(theirs),
            json!(ours)
        )),
    }
}

/// Returns how many were read the same.
#[track_caller]
fn assert_all(what: &str, files: &[Vec<u8>], allowed: &[Agreement]) -> usize {
    let outcomes = in_parallel(2, files, |bytes| compare(bytes));
    let count = |wanted| {
        outcomes
            .iter()
            .filter(|outcome| **outcome == Ok(wanted))
            .count()
    };
    println!(
        "{what}: {} files, {} the same, {} refused by both, {} by the gate alone",
        files.len(),
        count(Agreement::Same),
        count(Agreement::BothRefuse),
        count(Agreement::OnlyTheGateRefuses)
    );
    let mut wrong = String::new();
    for (bytes, outcome) in files.iter().zip(&outcomes) {
        let said = match outcome {
            Ok(agreement) if allowed.contains(agreement) => continue,
            Ok(agreement) => format!("{agreement:?}, {:?}", the_gate_reads(bytes).err()),
            Err(difference) => difference.clone(),
        };
        wrong += &format!("\n{:?}: {said}", String::from_utf8_lossy(bytes));
    }
    assert!(wrong.is_empty(), "{wrong}");
    count(Agreement::Same)
}

#[test]
fn what_kubectl_reads_comes_out_the_same() {
    assert_all(
        "forms that kubectl reads",
        &forms::read(),
        &[Agreement::Same],
    );
}

#[test]
fn what_kubectl_refuses_is_refused() {
    assert_all(
        "forms that kubectl refuses",
        &forms::refused(),
        &[Agreement::BothRefuse],
    );
}

#[test]
fn the_known_differences_are_refused_with_their_line() {
    assert_all(
        "known differences",
        &forms::unsupported(),
        &[Agreement::OnlyTheGateRefuses],
    );
}

#[test]
fn a_manifest_reads_the_same_from_any_editor() {
    let yaml = "# café\napiVersion: v1\nkind: Secret\nmetadata:\n  name: a\n---\napiVersion: v1\nkind: ConfigMap\n\
        metadata:\n  name: b\ndata:\n  folded: \"a\n    b\"\n  script: |\n    echo 🙂\n    exit\n";
    let json = "{\n  \"apiVersion\": \"v1\",\n  \"kind\": \"ConfigMap\",\n  \"metadata\": {\"name\": \"é\"}\n}\n";
    for (what, text) in [("YAML from editors", yaml), ("JSON from editors", json)] {
        let files: Vec<_> = editors::saved(text)
            .into_iter()
            .map(|(_, bytes)| bytes)
            .collect();
        assert_all(what, &files, &[Agreement::Same]);
        let expected = the_gate_reads(text.as_bytes());
        assert!(files.iter().all(|bytes| the_gate_reads(bytes) == expected));
    }
}

#[test]
fn generated_scalars_get_the_same_type_as_values_and_as_keys() {
    assert_all(
        "500 generated scalars a file",
        &generated::scalars(20, 500),
        &[Agreement::Same],
    );
}

#[test]
fn generated_yaml_never_differs_in_silence() {
    let files = generated::documents(400);
    let any = [
        Agreement::Same,
        Agreement::BothRefuse,
        Agreement::OnlyTheGateRefuses,
    ];
    let same = assert_all("generated YAML", &files, &any);
    assert!(same > files.len() / 3, "too few are valid to show much");
}

#[test]
fn a_webhook_gets_the_same_object_from_the_binary_as_from_kubectl() {
    let rig = working("same-object");
    let file = rig.file(
        "probe.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: typed, generation: 1e0}\n\
         data:\n  tier: dev\n  <<: {tier: prod}\n  on: \"it\\'s\"#c\n  010: 8e71234\n  last: |\n    line",
    );
    let data_seen = || {
        let requests = rig.requests();
        let mut typed = requests
            .iter()
            .filter(|request| request.object()["metadata"]["name"] == "typed");
        typed
            .rfind(|request| request.is_from_api_server())
            .unwrap()
            .object()["data"]
            .clone()
    };
    rig.wait()
        .args(&["--probe", &file])
        .run()
        .assert_proof("called");
    let ours = data_seen();
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["create", "--dry-run=server", "-n", &rig.name, "-f", &file]);
    Running::start(kubectl, Vec::new()).finish().assert_exit(0);
    assert_eq!(ours, data_seen());
    assert_eq!(
        ours,
        json!({"tier": "prod", "true": "it's", "8": "8e71234", "last": "line\n"})
    );
}

#[test]
fn a_cluster_scoped_object_may_have_any_namespace() {
    let rig = Rig::new("scope");
    let role = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: a, namespace: $(NS)}";
    rig.gate(&["check", "-f", "-"])
        .stdin(role)
        .run()
        .assert_ready();
}
