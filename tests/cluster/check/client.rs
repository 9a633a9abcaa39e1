//! The gate finds and reaches a cluster as kubectl does, and runs under kubectl and in a shell.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::support::*;
use crate::lab::*;

/// A kubeconfig whose plugin is this shell script, which finds the account's token in `$TOKEN`.
fn with_plugin(rig: &Rig, script: &str) -> String {
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "sh",
        "args": [rig.file("plugin", script)], "env": [{"name": "TOKEN", "value": rig.admin().token}]});
    let config =
        admin_config(rig).with(json!({"users": [{"name": "lab", "user": {"exec": exec}}]}));
    rig.file("kubeconfig", config.to_string())
}

/// Messages are cut short, so a part of the token must not show either.
#[track_caller]
fn assert_no_token(rig: &Rig, outcome: &Finished) {
    assert_silent_on(outcome, &rig.admin().token[..16]);
}

/// A line of shell that prints the account's token, with this many seconds left.
fn print_credential(seconds: i64) -> String {
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
        "status": {"expirationTimestamp": "%s", "token": "%s"}});
    format!("printf '{credential}' \"$(date -u -d '{seconds} seconds' +%FT%TZ)\" \"$TOKEN\"\n")
}

#[test]
fn a_credential_plugin_runs_once_for_all_connections() {
    let rig = working("plugin");
    for seconds in [3600, 45] {
        let runs = rig.file("runs", "");
        let config = with_plugin(
            &rig,
            &format!("echo run >>'{runs}'\n{}", print_credential(seconds)),
        );
        let outcome = rig.wait().args(&["-v"]).env("KUBECONFIG", config).run();
        assert_no_token(&rig, outcome.assert_proof("called"));
        assert_eq!(fs::read_to_string(runs).unwrap(), "run\n");
    }
}

#[test]
fn a_credential_plugin_runs_again_when_its_token_expires() {
    let rig = working("expiry");
    let runs = rig.file("runs", "");
    let config = with_plugin(
        &rig,
        &format!("echo run >>'{runs}'\n{}", print_credential(2)),
    );
    let gate = rig.wait().args(&["--stable-for", "4s"]);
    gate.env("KUBECONFIG", config).run().assert_proof("called");
    assert!(fs::read_to_string(runs).unwrap().lines().count() > 1);
}

#[test]
fn the_live_table_does_not_erase_a_plugins_prompt() {
    let rig = working("prompt");
    let script = format!(
        "sleep 1; echo 'Log in at the link' >&2; sleep 2; echo Welcome >&2\n{}",
        print_credential(3600)
    );
    let line = format!(
        "stty rows 40 cols 120; {} wait svc/webhook -n {} --dial direct --stable-for 2s",
        binary(),
        rig.name
    );
    let mut terminal = Command::new("script");
    terminal
        .args(["-qec", &line, "/dev/null"])
        .env("TERM", "xterm")
        .env("KUBECONFIG", with_plugin(&rig, &script));
    let outcome = Running::start(terminal, Vec::new()).finish();

    // Each `ESC [ N F ESC [ J` erases the last N rows.
    let mut rows: Vec<&str> = Vec::new();
    let frames: Vec<&str> = outcome.assert_exit(0).stdout.split("F\x1b[J").collect();
    for frame in &frames[..frames.len() - 1] {
        let (text, erased) = frame.rsplit_once("\x1b[").unwrap();
        rows.extend(text.lines());
        rows.truncate(rows.len() - erased.parse::<usize>().unwrap());
    }
    let prompt = rows.iter().position(|row| *row == "Log in at the link");
    assert_eq!(
        prompt.and_then(|at| rows.get(at + 1)),
        Some(&"Welcome"),
        "{rows:#?}"
    );
}

#[test]
fn the_output_of_a_failing_credential_plugin_is_not_printed() {
    let rig = Rig::new("bad-plugin");
    for script in [
        "echo \"$TOKEN\"",
        "printf '{\"status\": \"%s\"}' \"$TOKEN\"",
        "echo \"$TOKEN\"; exit 7",
    ] {
        let outcome = rig
            .check()
            .args(&["-v"])
            .env("KUBECONFIG", with_plugin(&rig, script))
            .run();
        assert_no_token(
            &rig,
            outcome
                .assert_exit(3)
                .assert_reports("cluster-unreachable")
                .assert_says("plugin"),
        );
    }
}

#[test]
fn a_list_in_kubeconfig_is_merged_and_the_first_file_wins() {
    let rig = working("list");
    let whole = admin_config(&rig);
    let context = |name: &str, namespace: &str| json!({"name": name, "context": {"cluster": "lab", "user": "lab", "namespace": namespace}});
    let first = json!({"apiVersion": "v1", "kind": "Config", "current-context": "here", "users": whole["users"],
        "contexts": [context("here", &rig.name)]});
    let second = whole.with(
        json!({"current-context": "there", "contexts": [context("there", "default")],
        "users": [{"name": "lab", "user": {"token": "out-of-date"}}]}),
    );
    let (first, second) = (
        rig.file("first", first.to_string()),
        rig.file("second", second.to_string()),
    );
    let list = format!("{first}.absent:{first}::{second}");
    rig.wait()
        .without("-n")
        .env("KUBECONFIG", &list)
        .run()
        .assert_proof("called");
    let elsewhere = rig
        .check()
        .without("-n")
        .args(&["--context", "there"])
        .env("KUBECONFIG", &list)
        .run();
    elsewhere
        .assert_cause("not-registered")
        .assert_says("default/webhook");
}

#[test]
fn a_client_certificate_can_come_from_a_file_or_a_plugin_and_can_impersonate() {
    let rig = working("certificate");
    let (certificate, key, runs) = (
        rig.file("client.crt", ""),
        rig.file("client.key", ""),
        rig.file("runs", ""),
    );
    let request = "req -x509 -newkey rsa:2048 -nodes -subj /O=system:masters/CN=admin -CA ca.crt -CAkey ca.key";
    let mut openssl = Command::new("openssl");
    openssl
        .current_dir(lab_dir())
        .args(request.split(' '))
        .args(["-out", &certificate, "-keyout", &key]);
    assert!(openssl.output().unwrap().status.success());
    let check = |user: Value| {
        let config = admin_config(&rig).with(json!({"users": [{"name": "lab", "user": user}]}));
        rig.check()
            .env("KUBECONFIG", rig.file("kubeconfig", config.to_string()))
            .run()
    };
    let user = json!({"client-certificate": certificate, "client-key": key});
    check(user.clone()).assert_proof("called");
    check(user.with(json!({"as": "nobody"})))
        .assert_exit(3)
        .assert_reports("permission-missing");

    let [certificate, key] = [certificate, key].map(|path| fs::read_to_string(path).unwrap());
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
        "status": {"clientCertificateData": certificate, "clientKeyData": key}});
    let script = format!(
        "echo run >>'{runs}'; cat '{}'",
        rig.file("credential", credential.to_string())
    );
    rig.check()
        .env("KUBECONFIG", with_plugin(&rig, &script))
        .run()
        .assert_proof("called");
    assert_eq!(fs::read_to_string(runs).unwrap(), "run\n");
}

#[test]
fn it_works_as_a_kubectl_plugin() {
    let rig = working("kubectl");
    let folder = Path::new(&rig.file("bin/.keep", "")).with_file_name("");
    std::os::unix::fs::symlink(binary(), folder.join("kubectl-webhook_await")).unwrap();
    let kubectl = |arguments: &[&str]| {
        let mut command = Command::new("kubectl");
        command
            .arg("webhook-await")
            .args(arguments)
            .env("KUBECONFIG", &rig.admin().kubeconfig);
        command.env(
            "PATH",
            format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()),
        );
        Running::start(command, Vec::new()).finish()
    };
    kubectl(&[
        "wait",
        "svc/webhook",
        "-n",
        &rig.name,
        "--dial",
        "direct",
        "-o",
        "json",
    ])
    .assert_proof("called");
    kubectl(&["check", "svc/absent", "-n", &rig.name, "-o", "json"]).assert_cause("not-registered");
    let help = kubectl(&["check", "--help"]);
    assert!(
        help.assert_exit(0)
            .stdout
            .contains("Usage: kubectl webhook-await check"),
        "{help}"
    );
}

fn completions(shell: &str) -> Finished {
    let mut command = Command::new(binary());
    command.args(["completions", shell]).env_clear();
    Running::start(command, Vec::new()).finish()
}

#[test]
fn bash_completes_subcommands_flags_and_values() {
    let script = completions("bash").assert_exit(0).stdout.clone();
    let press_tab = r#"
        read -ra registered < <(complete -p webhook-await | sed 's/.* -F //')
        COMP_WORDS=(webhook-await "$@") COMP_CWORD=$#
        "${registered[0]}" webhook-await "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}"
    "#;
    for (typed, offered) in [
        ("ch", "check"),
        ("wait --stab", "--stable-for"),
        ("check --dial p", "port-forward"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-s", "--"]).args(typed.split(' '));
        let outcome = Running::start(bash, format!("{script}{press_tab}").into()).finish();
        assert_eq!(
            outcome.assert_exit(0).stdout.trim(),
            offered,
            "after {typed}: {outcome}"
        );
    }
}

#[test]
fn other_shells_get_a_script_with_the_flags() {
    for (shell, opening) in [
        ("zsh", "#compdef webhook-await"),
        ("fish", "complete -c webhook-await"),
        ("powershell", "Register-Argument"),
    ] {
        let script = completions(shell).assert_exit(0).stdout.clone();
        assert!(
            script.contains(opening) && script.contains("stable-for"),
            "{shell}: {script}"
        );
    }
    completions("tcsh").assert_exit(2);
}
