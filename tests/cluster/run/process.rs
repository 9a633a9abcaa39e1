//! The proxy and the process, with commands other than Helm.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use super::support::*;
use crate::lab::*;

fn shell(script: &str) -> Command {
    run(&[], &["sh", "-c", script])
}

#[test]
fn the_proxy_serves_only_its_token_and_its_kubeconfig_is_private() {
    let mut running = start(shell("echo \"file: $KUBECONFIG\" >&2; exec sleep 120"));
    running.shut_on("file: ");
    let file = running.progress()[0].replace("file: ", "");
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let file = Path::new(&file);
    assert_eq!((mode(file), mode(file.parent().unwrap())), (0o600, 0o700));
    let text = fs::read_to_string(file).unwrap();
    assert!(!text.contains(&admin_token()) && text.contains("https://127.0.0.1:"));

    let config: Value = serde_json::from_str(&text).unwrap();
    let own = config["users"][0]["user"]["token"].as_str().unwrap();
    let copy = lab_dir().join("copied-kubeconfig");
    let get = |user: Value| {
        let users = json!({"users": [{"name": "webhook-await", "user": user}]});
        fs::write(&copy, config.clone().with(users).to_string()).unwrap();
        let mut kubectl = Command::new("kubectl");
        kubectl
            .env("KUBECONFIG", &copy)
            .args(["get", "--raw=/version"]);
        start(kubectl).finish()
    };
    get(json!({"token": own})).assert_exit(0);
    for user in [
        json!({"username": "no", "password": "token"}),
        json!({"token": &own[1..]}),
        json!({"token": admin_token()}),
    ] {
        assert_says(get(user).assert_exit(1), "serves only the command");
    }
    running.signal("HUP");
    running.finish().assert_exit(129);
    assert!(!file.parent().unwrap().exists());
}

#[test]
fn the_command_keeps_its_input_its_signals_and_its_status() {
    let echoed = Running::start(shell("cat; exit 7"), "words".into()).finish();
    assert_eq!(echoed.assert_exit(7).stdout, "words");
    for signal in ["INT", "TERM"] {
        let wait = "for i in $(seq 600); do sleep 0.1; done";
        let mut running = start(shell(&format!(
            "trap 'exit 9' {signal}; echo set >&2; {wait}"
        )));
        running.shut_on("set").signal(signal);
        running.finish().assert_exit(9);
    }
    let missing = start(run(&[], &["/missing"])).finish();
    assert_says(missing.assert_exit(127), "cannot run /missing");
    assert_says(
        start(shell("true")).finish().assert_exit(0),
        "sent no request",
    );
}

#[test]
fn a_watch_streams() {
    let rig = Rig::new("watch");
    let watch = format!(
        "exec kubectl get configmaps -n {} --watch -o name >&2",
        rig.name
    );
    let mut running = start(shell(&watch));
    for name in ["first", "second"] {
        rig.api.create(&rig.core("configmaps"), &settings(name));
        running.shut_on(name);
    }
    running.signal("TERM");
    running.finish();
}

#[test]
fn each_of_kubectls_writes_is_held() {
    let mut rig = Rig::new("kubectl");
    rig.silent_pod(true).service().hook(json!({}));
    rig.until_refused("failed calling webhook");
    let file = rig.file("own.json", settings("own").to_string());
    for (verb, value) in [
        (["apply", "-f", &file], "b"),
        (["patch", "cm/own", r#"-p={"data":{"a":"c"}}"#], "c"),
    ] {
        rig.pods[0].servers.clear();
        let mut running = start(run(
            &[],
            &[&["kubectl", "-n", &rig.name], &verb[..]].concat(),
        ));
        running.shut_on(WAITING);
        rig.listen(0, serve());
        running.finish().assert_exit(0);
        assert_eq!(rig.api.get(&rig.core("configmaps/own"))["data"]["a"], value);
    }
}

#[test]
fn a_patch_that_a_dead_webhook_does_not_select_goes_through() {
    let mut rig = Rig::new("unselected");
    rig.hook(json!({"objectSelector": {"matchLabels": {"checked": "yes"}}}));
    rig.api.create(&rig.core("configmaps"), &settings("own"));
    let label = ["kubectl", "-n", &rig.name, "label", "cm/own", "a=b"];
    let labelled = start(run(&["--timeout=0"], &label)).finish();
    assert_eq!(labelled.assert_exit(0).stderr, "");
}

#[test]
fn a_user_who_may_not_read_webhooks_is_held_by_the_api_servers_word() {
    let mut rig = Rig::new("tenant");
    rig.silent_pod(true).service().hook(json!({}));
    rig.until_refused("failed calling webhook");
    let mut grant = Command::new("kubectl");
    grant.args(["-n", &rig.name, "create", "rolebinding", "own"]);
    grant.args(["--clusterrole=cluster-admin", "--user=tenant"]);
    start(grant).finish().assert_exit(0);
    let create = [
        "kubectl",
        "-n",
        &rig.name,
        "--as=tenant",
        "create",
        "configmap",
        "own",
    ];
    let mut running = start(run(&[], &create));
    running.shut_on("failed calling webhook");
    rig.listen(0, serve());
    running.finish().assert_exit(0);
    // The rig would take the tenant's write for one of a gate's.
    rig.traffic.lock().unwrap().requests.clear();
}

#[test]
fn a_request_past_the_limit_is_refused_by_name() {
    let rig = Rig::new("large");
    let (path, file) = (
        rig.core("configmaps"),
        rig.file("large", vec![b' '; 17 << 20]),
    );
    let refused = start(run(
        &[],
        &["kubectl", "create", "--raw", &path, "-f", &file],
    ))
    .finish();
    assert_says(refused.assert_exit(1), "larger than the limit of 16 MiB");
}

#[test]
fn a_generated_name_does_not_stall_the_next_write() {
    let rig = working("generated");
    let service =
        json!({"metadata": {"name": null, "generateName": "s-"}, "spec": {"ports": [{"port": 1}]}});
    let objects = [
        settings("first"),
        object("v1", "Service", "", service),
        settings("second"),
    ];
    let file = rig.file(
        "all.yaml",
        objects.map(|object| format!("---\n{object}\n")).concat(),
    );
    let create = ["kubectl", "-n", &rig.name, "create", "-f", &file];
    start(run(&["--timeout=20s"], &create))
        .finish()
        .assert_exit(0);
    rig.api.get(&rig.core("configmaps/second"));
}

#[test]
fn run_ends_only_once_the_webhook_that_kubectl_installed_works() {
    let mut release = Release::new("kubectl-end", HELM4);
    release.templates(&release.bundle(json!({}), &[]));
    let file = format!("{}/templates/all.yaml", release.chart);
    let mut running = start(run(
        &[],
        &["kubectl", "-n", &release.rig.name, "apply", "-f", &file],
    ));
    running.shut_on(WAITING);
    release.start_pod();
    running.finish().assert_exit(0);
    release
        .rig
        .api
        .delete(&release.path(&release.configuration(json!({}))));
}

#[test]
fn if_run_is_killed_the_command_gets_a_signal_and_no_kubeconfig_stays() {
    let release = Release::new("killed", HELM4);
    let wait = "for i in $(seq 600); do sleep 0.1; done";
    let mut command = shell(&format!(
        "trap 'echo told; exit' TERM; echo set >&2; {wait}"
    ));
    command.env("TMPDIR", release.temporary());
    let mut running = start(command);
    running.shut_on("set");
    assert_eq!(release.leftovers(), 1);
    running.signal("KILL");
    assert_eq!(running.finish().stdout, "told\n");
    eventually("the kubeconfig is gone", || release.leftovers() == 0);
}
