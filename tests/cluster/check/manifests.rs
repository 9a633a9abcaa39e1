//! `-f`: what it waits for, what it sends and what it reads.

use std::path::Path;

use super::support::*;
use crate::lab::*;

fn config_map(name: &str) -> String {
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  greeting: grüß dich\n"
    )
}

fn config_map_json(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"greeting": "grüß dich"}})
}

fn folder_of(file: &str) -> &str {
    Path::new(file).parent().unwrap().to_str().unwrap()
}

/// Whether the webhook has been sent the ConfigMap of this name, intact.
fn reviewed(rig: &Rig, name: &str) -> bool {
    let is_it = |object: &Value| {
        object["metadata"]["name"] == name && object["data"]["greeting"] == "grüß dich"
    };
    rig.requests().iter().any(|request| is_it(request.object()))
}

#[test]
fn it_waits_for_the_webhooks_that_intercept_the_manifests_and_no_others() {
    let mut rig = Rig::new("intercept");
    let entries = [
        rig.entry("wanted"),
        rig.entry("other-kind")
            .with(json!({"rules": [rule("apps", "deployments")]})),
        rig.entry("other-labels")
            .with(json!({"objectSelector": {"matchLabels": {"checked": "yes"}}})),
        rig.entry("other-namespace")
            .with(json!({"namespaceSelector": {"matchLabels": {"absent": "yes"}}})),
    ];
    rig.silent_pod(true).service().hooks(VALIDATING, &entries);
    let mut gate = rig
        .gate(&["wait", "-f", &rig.file("app.yaml", config_map("app"))])
        .spawn();
    gate.shut_on("connection-refused");
    rig.listen(0, serve());
    assert_eq!(
        gate.finish().assert_proof("called").each("name"),
        [format!("wanted.{}", rig.group)]
    );
    assert!(reviewed(&rig, "app"));
    assert_eq!(
        rig.api
            .send("GET", &rig.core("configmaps/app"), None)
            .status,
        404
    );
}

#[test]
fn manifests_that_nothing_intercepts_are_ready_with_a_warning() {
    let rig = Rig::new("unwatched");
    let outcome = rig
        .gate(&["wait", "-f", "-"])
        .stdin(config_map("app"))
        .run();
    outcome
        .assert_ready()
        .assert_says("must be named as a target");
}

#[test]
fn it_waits_for_a_crd_that_the_manifests_use_but_not_for_one_that_they_define() {
    let mut rig = Rig::new("needs-crd");
    let (schema, spec) = widget_spec();
    let version = format!("{}/v1", rig.group);
    let widget = json!({"apiVersion": version, "kind": "Widget", "metadata": {"name": "first"}, "spec": spec});
    let both = format!("{}\n{widget}", rig.crd_object(&schema, &["v1"]));
    rig.gate(&["wait", "-f", "-"])
        .stdin(both)
        .run()
        .assert_ready();

    let file = rig.file("widget.json", widget.to_string());
    let mut gate = rig.gate(&["wait", "-f", &file]).spawn();
    gate.shut_on(&format!(
        "crd-not-established: the cluster does not serve Widget in {version} yet, which {file}:1"
    ));
    rig.crd(&schema, &spec);
    gate.finish().assert_ready();
    rig.api.create(&rig.path(&version, "widgets"), &widget);
}

#[test]
fn it_waits_for_the_conversion_webhook_of_a_crd_that_the_manifests_use() {
    let mut rig = Rig::new("needs-conversion");
    convert_widgets(rig.silent_pod(true).service(), json!({}));
    let mut gate = rig
        .gate(&["wait", "-f", "-"])
        .stdin(rig.truth.body.as_ref().unwrap().to_string())
        .spawn();
    gate.shut_on("connection-refused");
    rig.listen(0, serve());
    assert_eq!(
        gate.finish().assert_proof("called").each("kind"),
        ["conversion"]
    );
}

#[test]
fn a_namespace_that_the_manifests_bring_is_matched_by_its_labels() {
    let mut rig = Rig::new("brings");
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": null, "team": rig.name}});
    rig.silent_pod(true)
        .service()
        .hook(json!({"namespaceSelector": selector}));
    let namespace = format!("{}-app", rig.name);
    let manifests = |team: &str| {
        let metadata = json!({"name": namespace, "labels": {"team": team}});
        let inside = config_map_json("app").with(json!({"metadata": {"namespace": namespace}}));
        format!(
            "{}\n{inside}",
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        )
    };
    let unmatched = rig
        .gate(&["wait", "-f", "-"])
        .stdin(manifests("another"))
        .run();
    assert!(
        unmatched.assert_ready().each("name").is_empty(),
        "{unmatched}"
    );

    let mut gate = rig
        .gate(&["wait", "-f", "-"])
        .stdin(manifests(&rig.name))
        .spawn();
    gate.shut_on("connection-refused");
    rig.listen(0, serve());
    assert_eq!(
        gate.finish().assert_ready().each("name"),
        [format!("hook.{}", rig.group)]
    );
    assert_eq!(
        rig.api
            .send("GET", &format!("/api/v1/namespaces/{namespace}"), None)
            .status,
        404
    );
}

#[test]
fn a_secret_selects_its_webhook_but_is_never_sent() {
    const PASSWORD: &str = "correct-horse-battery";
    let mut rig = Rig::new("secret");
    rig.silent_pod(true)
        .service()
        .hook(json!({"rules": [rule("", "secrets")]}));
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"one": PASSWORD},
        "data": {"two": b64(PASSWORD)}, "metadata": {"name": "database", "annotations": {"applied": PASSWORD}}});
    let file = rig.file("secret.json", secret.to_string());
    let mut gate = rig.gate(&["wait", "-v", "-f", &file]).spawn();
    gate.shut_on("connection-refused");
    rig.listen(0, serve());
    let outcome = gate.finish();
    assert_eq!(
        outcome.assert_ready().each("name"),
        [format!("hook.{}", rig.group)]
    );
    let as_probe = rig.check().args(&["--probe", &file]).run();
    assert!(
        as_probe
            .assert_exit(2)
            .stderr
            .contains("a Secret cannot be a probe"),
        "{as_probe}"
    );

    let everything = format!("{outcome} {as_probe} {:?}", rig.requests());
    assert!(
        !everything.contains(PASSWORD) && !everything.contains(&b64(PASSWORD)),
        "{everything}"
    );
    let sent = rig.admin().requests();
    assert!(
        !sent.is_empty() && sent.iter().all(|request| request.resource != "secrets"),
        "{sent:#?}"
    );
}

#[test]
fn it_reads_what_kubectl_reads() {
    let rig = working("formats");
    let utf16 = |name: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{}", config_map(name).replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(bytes)
            .collect()
    };
    let account = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: first}\n";
    let anchors = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: anchors\n  annotations: &shared\n    \
                   greeting: grüß dich\ndata:\n  <<: *shared\n";
    let files: [(&str, Vec<u8>); 7] = [
        ("json", config_map_json("json").to_string().into()),
        (
            "list",
            json!({"apiVersion": "v1", "kind": "List", "items": [config_map_json("list")]})
                .to_string()
                .into(),
        ),
        (
            "documents",
            format!(
                "---\n# Source: empty\n---\n{account}---\n{}---\n",
                config_map("documents")
            )
            .into(),
        ),
        ("anchors", anchors.into()),
        (
            "mark",
            format!("\u{feff}{}", config_map("mark").replace('\n', "\r\n")).into(),
        ),
        ("little-endian", utf16("little-endian", u16::to_le_bytes)),
        ("big-endian", utf16("big-endian", u16::to_be_bytes)),
    ];
    in_parallel(4, &files, |(name, content)| {
        rig.gate(&["wait", "-f", &rig.file(name, content)])
            .run()
            .assert_proof("called");
        assert!(reviewed(&rig, name), "{name}");
    });
    rig.gate(&["wait", "-f", "-"])
        .stdin(utf16("piped", u16::to_le_bytes))
        .run()
        .assert_proof("called");
    assert!(reviewed(&rig, "piped"));
}

#[test]
fn a_folder_is_read_one_level_deep_unless_recursive() {
    let mut rig = Rig::new("folder");
    let entries = [
        rig.entry("top"),
        rig.entry("nested")
            .with(json!({"rules": [rule("", "services")]})),
    ];
    rig.pod()
        .service()
        .hooks(VALIDATING, &entries)
        .until_called();
    let top = rig.file("app/top.yml", config_map("top"));
    rig.file("app/NOTES.txt", "not: a: manifest");
    rig.file(
        "app/more/nested.yaml",
        "apiVersion: v1\nkind: Service\nmetadata: {name: app}\nspec: {ports: [{port: 80}]}",
    );
    let name = |name: &str| format!("{name}.{}", rig.group);
    assert_eq!(
        rig.gate(&["wait", "-f", folder_of(&top)])
            .run()
            .assert_ready()
            .each("name"),
        [name("top")]
    );
    let recursive = rig.gate(&["wait", "-R", "-f", folder_of(&top)]).run();
    assert_eq!(
        recursive.assert_ready().each("name"),
        [name("top"), name("nested")]
    );
}

#[test]
fn a_file_that_cannot_be_read_gets_its_name_line_and_reason() {
    let rig = Rig::new("unreadable");
    let second = |document: &str| format!("{}---\n{document}", config_map("first")).into_bytes();
    let cases = [
        (
            "quote.yaml",
            second("kind: ConfigMap\ndata: \"\\q\"\n"),
            9,
            "escape",
        ),
        (
            "no-kind.yaml",
            second("apiVersion: v1\nmetadata: {name: second}\n"),
            8,
            "kind",
        ),
        (
            "comma.json",
            b"{\n\"kind\": \"ConfigMap\"\n\"apiVersion\": \"v1\"\n}".to_vec(),
            3,
            "expected `,`",
        ),
    ];
    let assert_refused = |flag: &str, path: &str, place: &str, reason: &str| {
        let outcome = rig.wait().args(&[flag, path]).run();
        let said = outcome
            .assert_exit(2)
            .stderr
            .strip_prefix(&format!("error: {place}: "));
        assert!(
            said.is_some_and(|said| said.contains(reason)) && outcome.stdout.is_empty(),
            "{reason}: {outcome}"
        );
    };
    for (name, content, line, reason) in cases {
        let file = rig.file(&format!("{name}.d/{name}"), content);
        for (flag, path) in [("-f", &*file), ("--probe", &file), ("-f", folder_of(&file))] {
            assert_refused(flag, path, &format!("{file}:{line}"), reason);
        }
    }
    assert_refused("-f", "absent.yaml", "absent.yaml", "No such file");
    assert_refused("-f", "-", "standard input", "it is empty");
}
