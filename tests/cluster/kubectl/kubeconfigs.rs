//! The server that the gate reaches and the identity that it shows, beside kubectl's.

use std::fs;
use std::process::Command;

use super::editors;
use super::site::{KUBECONFIG, Site};
use crate::lab::*;

const TOKEN: &str = "token: t0ken";
const CA: &str = "certificate-authority: ca.crt";
const SERVER: &str = "https://$TLS";
const CURRENT: &str = "current-context: c";

/// A change to the usual kubeconfig. The new text continues at the old one's indentation.
type Edit<'a> = (&'a str, &'a str);

fn edited((old, new): Edit<'_>) -> String {
    let line = KUBECONFIG.lines().find(|line| line.contains(old)).unwrap();
    let margin = &line[..line.len() - line.trim_start().len()];
    KUBECONFIG.replace(old, &new.replace('\n', &format!("\n{margin}")))
}

fn exec(fields: &str) -> String {
    format!(
        "exec: {{apiVersion: client.authentication.k8s.io/v1, interactiveMode: IfAvailable, {fields}}}"
    )
}

/// Runs from another folder, so that relative paths must start from the kubeconfig's.
fn sent_with(edit: Edit<'_>) -> [Option<String>; 2] {
    let site = Site::new();
    site.write("config", site.fill(&edited(edit)));
    site.sent_by_both("cd bin && KUBECONFIG=../config {}")
}

#[track_caller]
fn assert_each<T: Sync + std::fmt::Debug>(
    what: &str,
    cases: &[T],
    send: impl Fn(&T) -> [Option<String>; 2] + Sync,
    holds: fn(&[Option<String>; 2]) -> bool,
) {
    let sent = in_parallel(2, cases, send);
    let wrong: Vec<_> = cases
        .iter()
        .zip(sent)
        .filter(|(_, sent)| !holds(sent))
        .collect();
    println!("{what}: {} of {}", cases.len() - wrong.len(), cases.len());
    assert!(wrong.is_empty(), "kubectl, then the gate: {wrong:#?}");
}

fn same([kubectl, gate]: &[Option<String>; 2]) -> bool {
    kubectl.is_some() && kubectl == gate
}

#[test]
fn what_kubectl_reads_reaches_the_same_server_as_the_same_user() {
    let edits = [
        (TOKEN, TOKEN),
        // Empty strings and nulls for fields that are not in use.
        (
            CA,
            "certificate-authority: ca.crt\ncertificate-authority-data: ''",
        ),
        (
            CA,
            "certificate-authority: ''\ncertificate-authority-data: $CA_DATA",
        ),
        (
            CA,
            "certificate-authority: ca.crt\nproxy-url: ''\ntls-server-name: ''\nextensions:",
        ),
        (
            CA,
            "certificate-authority-data: ''\ninsecure-skip-tls-verify: yes",
        ),
        (
            TOKEN,
            "token: t0ken\nclient-certificate-data: ''\nclient-key-data: ''",
        ),
        (
            TOKEN,
            "token: t0ken\nclient-certificate: ''\nclient-key: ''",
        ),
        (TOKEN, "token: t0ken\ntokenFile: ''"),
        (TOKEN, "token: t0ken\nusername: ''\npassword: ''"),
        (
            TOKEN,
            "token: t0ken\nas: ''\nas-groups: []\nexec:\nauth-provider: null",
        ),
        (TOKEN, "token: ''\ntokenFile: token"),
        ("user: u}", "user: u, namespace: ''}"),
        // Entries that are not in use, and loose YAML.
        (
            "contexts:",
            "contexts:\n- {name: x, context: {namespace: a}}\n- name: z",
        ),
        (
            "clusters:",
            "clusters:\n- {name: x, cluster: {certificate-authority: absent}}",
        ),
        (
            "users:",
            "users:\n- {name: x, user: {exec: {}}}\n- {name: z, user: }",
        ),
        (
            CURRENT,
            "current-context: x\ncurrent-context: c\npreferences: {}\npreferences: {}\nunknown: 1",
        ),
        (TOKEN, "token: first\ntoken: \"t0ken\"#c"),
        (TOKEN, "<<: {token: t0ken}"),
        (TOKEN, "token: 8e71234"),
        ("apiVersion: v1", "---"),
        ("kind: Config", ""),
        // Servers, and trust in them.
        (SERVER, "$PLAIN"),
        (SERVER, "http://$PLAIN"),
        (SERVER, "https://$TLS/"),
        (SERVER, "https://$TLS/k8s/clusters/c-1"),
        (SERVER, "https://name:pass%40word@$TLS"),
        (
            SERVER,
            "https://localhost:$PORT\ntls-server-name: api.example",
        ),
        (CA, "certificate-authority: server.crt"),
        (CA, "certificate-authority: $FOLDER/ca.crt"),
        (CA, "certificate-authority-data: |\n  $CA_DATA"),
        // Ways to log in, and which of them wins.
        (TOKEN, "username: name\npassword: word"),
        (TOKEN, "token: t0ken\ntokenFile: token"),
        (TOKEN, "token: t0ken\ntokenFile: absent"),
        (
            TOKEN,
            "token: t0ken\nas: a\nas-uid: '1'\nas-groups: [b, c]\nas-user-extra: {scopes: [d, e]}",
        ),
        (
            TOKEN,
            &exec("command: bin/plugin, args: [a], env: [{name: WORD, value: b}]"),
        ),
        (
            TOKEN,
            &exec("command: ./bin/plugin, args: null, env: null, provideClusterInfo: true"),
        ),
        (TOKEN, &exec("command: sh, args: [$FOLDER/bin/plugin]")),
        (TOKEN, &format!("{TOKEN}\n{}", exec("command: bin/plugin"))),
        (
            TOKEN,
            "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: bin/plugin, env: [{name: VERSION, value: v1beta1}]}",
        ),
    ];
    assert_each(
        "kubeconfigs read the same",
        &edits,
        |edit| sent_with(*edit),
        same,
    );
}

#[test]
fn what_kubectl_refuses_sends_nothing() {
    let edits = [
        (CURRENT, "current-context: ''"),
        (CURRENT, "current-context: absent"),
        ("cluster: k,", "cluster: absent,"),
        ("kind: Config", "kind: Secret"),
        ("users:", "users:\n- {name: u, user: {token: t0ken}}"),
        (SERVER, "''"),
        (SERVER, "$PLAIN/path"),
        (SERVER, "https://localhost:$PORT"),
        (CA, ""),
        (CA, "certificate-authority: other-ca.crt"),
        (CA, "certificate-authority: absent"),
        (CA, "certificate-authority: token"),
        (CA, "certificate-authority-data: '*'"),
        (
            CA,
            "certificate-authority: ca.crt\ncertificate-authority-data: $CA_DATA",
        ),
        (
            CA,
            "certificate-authority: ca.crt\ninsecure-skip-tls-verify: true",
        ),
        (TOKEN, "token: [t0ken]"),
        (TOKEN, "token: *t0ken"),
        (TOKEN, "token: \"t0ken\\nb\""),
        (TOKEN, "tokenFile: t0ken"),
        (TOKEN, "token: t0ken\nusername: a\npassword: b"),
        (TOKEN, "token: t0ken\nas-groups: [a]"),
        (TOKEN, "client-certificate: server.crt"),
        (TOKEN, "auth-provider: {name: gcp}"),
        (TOKEN, &exec("command: absent")),
        (TOKEN, &exec("command: bin/plugin, interactiveMode: Always")),
        (
            TOKEN,
            &exec("command: bin/plugin, env: [{name: VERSION, value: v1beta1}]"),
        ),
    ];
    assert_each(
        "kubeconfigs refused by both",
        &edits,
        |edit| sent_with(*edit),
        |sent| *sent == [None, None],
    );
}

#[test]
fn a_token_that_ends_in_a_newline_is_trimmed() {
    let [_, gate] = sent_with((TOKEN, "token: |\n  t0ken"));
    assert!(gate.unwrap().ends_with("authorization: Bearer t0ken"));
}

#[test]
fn files_are_found_and_merged_in_the_same_way() {
    let lines = [
        "KUBECONFIG=a:b {}",
        "KUBECONFIG=b:a {}",
        "KUBECONFIG=no-context:b {}",
        "KUBECONFIG=:absent:empty::a:a: {}",
        "KUBECONFIG=only-user:a {}",
        "KUBECONFIG=only-context:a:b {}",
        "KUBECONFIG=a:b {} --context d",
        "KUBECONFIG=a {} --kubeconfig b",
        "KUBECONFIG= {}",
        "{}",
        "{} --kubeconfig <(cat b)",
        "KUBECONFIG=/dev/stdin {} < b",
    ];
    let send = |line: &&str| {
        let site = Site::new();
        let other = edited((SERVER, "https://$TLS/b"))
            .replace(CA, "certificate-authority-data: $CA_DATA")
            .replace(": c\n", ": d\n")
            .replace("name: k", "name: l")
            .replace("cluster: k", "cluster: l")
            .replace("t0ken", "t0ken-b");
        site.write("a", site.fill(KUBECONFIG));
        site.write("b", site.fill(&other));
        site.write(".kube/config", site.fill(&other.replace("/b", "/home")));
        site.write("empty", "");
        site.write(
            "no-context",
            "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\n",
        );
        site.write(
            "only-user",
            "users: [{name: u, user: {username: a, password: b}}]",
        );
        site.write(
            "only-context",
            "contexts: [{name: c, context: {cluster: l, user: u}}]",
        );
        site.sent_by_both(line)
    };
    assert_each("lists of kubeconfigs read the same", &lines, send, same);
}

#[test]
fn a_kubeconfig_reads_the_same_from_any_editor() {
    let names: Vec<_> = editors::saved("")
        .into_iter()
        .map(|(name, _)| name)
        .collect();
    let send = |name: &&str| {
        let site = Site::new();
        let forms = editors::saved(&site.fill(&format!("# café\n{KUBECONFIG}")));
        site.write(
            "config",
            &forms.iter().find(|(form, _)| form == name).unwrap().1,
        );
        site.sent_by_both("KUBECONFIG=config {}")
    };
    assert_each("kubeconfigs from editors read the same", &names, send, same);
}

#[test]
fn the_api_server_takes_the_same_client_certificates_from_both() {
    let read = |name| fs::read_to_string(lab_dir().join(name)).unwrap();
    let ca = Cert {
        name: "lab-ca".into(),
        pem: read("ca.crt"),
        key: read("ca.key"),
        chain: String::new(),
    };
    let rig = Rig::new("client-certificates");
    for (key, convert) in [
        ("rsa:2048", "cat"),
        ("rsa:2048", "openssl rsa -traditional"),
        ("P-256", "openssl ecparam -name P-256; openssl ec"),
        ("P-384", "cat"),
        ("ed25519", "cat"),
    ] {
        // With no extension it is of version 1, as MicroK8s issues them.
        let client = Cert::openssl("admin/O=system:masters", Some(&ca), key, &[], &[]);
        let mut shell = Command::new("sh");
        shell.args(["-c", convert]);
        let pem = Running::start(shell, client.key.into())
            .finish()
            .assert_exit(0)
            .stdout
            .clone();
        let user = json!({"client-certificate-data": b64(client.pem), "client-key-data": b64(pem)});
        let config: Value = serde_json::from_str(&read("kubeconfig")).unwrap();
        let config = config.with(json!({"users": [{"name": "lab", "user": user}]}));
        let config = rig.file("kubeconfig", config.to_string());
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["get", "--raw", "/apis", "--kubeconfig", &config]);
        Running::start(kubectl, Vec::new()).finish().assert_exit(0);
        rig.check()
            .env("KUBECONFIG", config)
            .run()
            .assert_cause("not-registered");
    }
}
