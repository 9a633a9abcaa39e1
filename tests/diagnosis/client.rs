//! The gate finds and reaches a cluster as kubectl does, and runs under kubectl and in a shell.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use crate::lab::*;
use crate::support::*;

fn admin_config(rig: &Rig) -> Value {
    serde_json::from_slice(&fs::read(&rig.admin().kubeconfig).unwrap()).unwrap()
}

/// A kubeconfig whose plugin is this shell script, which finds the account's token in `$TOKEN`.
fn with_plugin(rig: &Rig, script: &str) -> String {
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "sh",
        "args": [rig.file("plugin", script)], "env": [{"name": "TOKEN", "value": rig.admin().token}]});
    let config = admin_config(rig).with(json!({"users": [{"name": "lab", "user": {"exec": exec}}]}));
    rig.file("kubeconfig", config.to_string())
}

/// Messages are cut short, so a part of the token must not show either.
#[track_caller]
fn assert_no_token(rig: &Rig, outcome: &Finished) {
    assert_silent_on(outcome, &rig.admin().token[..16]);
}

#[test]
fn a_credential_plugin_runs_once_for_all_connections() {
    let rig = working("plugin");
    let runs = rig.file("runs", "");
    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "%s"}});
    let config = with_plugin(&rig, &format!("echo run >>'{runs}'\nprintf '{credential}' \"$TOKEN\"\n"));
    let outcome = rig.wait().args(&["-v"]).env("KUBECONFIG", config).run();
    assert_no_token(&rig, outcome.assert_proof("called"));
    assert_eq!(fs::read_to_string(runs).unwrap(), "run\n");
}

#[test]
fn the_output_of_a_failing_credential_plugin_is_not_printed() {
    let rig = Rig::new("bad-plugin");
    for script in ["echo \"$TOKEN\"", "printf '{\"status\": \"%s\"}' \"$TOKEN\"", "echo \"$TOKEN\"; exit 7"] {
        let outcome = rig.check().args(&["-v"]).env("KUBECONFIG", with_plugin(&rig, script)).run();
        assert_no_token(&rig, outcome.assert_exit(3).assert_reports("cluster-unreachable").assert_says("plugin"));
    }
}

#[test]
fn a_list_in_kubeconfig_is_merged_and_the_first_file_wins() {
    let rig = working("list");
    let whole = admin_config(&rig);
    let context = |name: &str, namespace: &str| json!({"name": name, "context": {"cluster": "lab", "user": "lab", "namespace": namespace}});
    let first = json!({"apiVersion": "v1", "kind": "Config", "current-context": "here", "users": whole["users"],
        "contexts": [context("here", &rig.name)]});
    let second = whole.with(json!({"current-context": "there", "contexts": [context("there", "default")],
        "users": [{"name": "lab", "user": {"token": "out-of-date"}}]}));
    let (first, second) = (rig.file("first", first.to_string()), rig.file("second", second.to_string()));
    let list = format!("{first}.absent:{first}::{second}");
    rig.wait().without("-n").env("KUBECONFIG", &list).run().assert_proof("called");
    let elsewhere = rig.check().without("-n").args(&["--context", "there"]).env("KUBECONFIG", &list).run();
    elsewhere.assert_cause("not-registered").assert_says("default/webhook");
}

/// A proxy on loopback that tunnels to the API server alone. Returns its URL, and the first line of each request.
fn proxy_to(api_server: &str) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let asked = Arc::<Mutex<Vec<String>>>::default();
    let (log, api_server) = (asked.clone(), api_server.to_owned());
    let tunnel = move |client: TcpStream| -> io::Result<()> {
        let mut from_client = BufReader::new(client.try_clone()?);
        let head: Vec<_> = (&mut from_client).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
        log.lock().unwrap().extend(head.first().cloned());
        if !head.first().is_some_and(|line| line.starts_with(&format!("CONNECT {api_server} "))) {
            return (&client).write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n");
        }
        let server = TcpStream::connect(&api_server)?;
        (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &server, &mut &client));
            let _ = io::copy(&mut from_client, &mut &server);
            server.shutdown(Shutdown::Both)
        })
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten().take(1000) {
            let tunnel = tunnel.clone();
            thread::spawn(move || tunnel(client));
        }
    });
    (url, asked)
}

#[test]
fn https_proxy_applies_to_the_api_server_and_not_to_pods() {
    let rig = working("https-proxy");
    let api_server = rig.api.url.strip_prefix("https://").unwrap();
    for variable in ["HTTPS_PROXY", "https_proxy"] {
        let (url, asked) = proxy_to(api_server);
        let outcome = rig.wait().env(variable, url).env("NO_PROXY", ".example.com,192.0.2.0/24").run();
        assert_eq!(outcome.assert_proof("called").webhooks()[0]["warnings"], json!([]));
        let asked = asked.lock().unwrap();
        assert!(!asked.is_empty() && asked.iter().all(|line| line.contains(api_server)), "{variable}: {asked:?}");
    }
}

#[test]
fn no_proxy_exempts_the_api_server() {
    let rig = working("no-proxy");
    let api_server = rig.api.url.strip_prefix("https://").unwrap();
    let host = api_server.split_once(':').unwrap().0;
    let lists = [host, api_server, "*", &format!(".example.com, {host}/32"), "10.0.0.0/8"];
    let proxied = in_parallel(3, &lists, |list| {
        let (url, asked) = proxy_to(api_server);
        rig.wait().env("HTTPS_PROXY", url).env("NO_PROXY", list).run().assert_proof("called");
        (!asked.lock().unwrap().is_empty()).then_some(*list)
    });
    assert!(proxied.iter().all(Option::is_none), "it used the proxy in spite of {proxied:?}");
}

#[test]
fn it_works_as_a_kubectl_plugin() {
    let rig = working("kubectl");
    let folder = Path::new(&rig.file("bin/.keep", "")).with_file_name("");
    std::os::unix::fs::symlink(binary(), folder.join("kubectl-webhook_await")).unwrap();
    let kubectl = |arguments: &[&str]| {
        let mut command = Command::new("kubectl");
        command.arg("webhook-await").args(arguments).env("KUBECONFIG", &rig.admin().kubeconfig);
        command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
        Running::start(command, Vec::new()).finish()
    };
    kubectl(&["wait", "svc/webhook", "-n", &rig.name, "--dial", "direct", "-o", "json"]).assert_proof("called");
    kubectl(&["check", "svc/absent", "-n", &rig.name, "-o", "json"]).assert_cause("not-registered");
    let help = kubectl(&["check", "--help"]);
    assert!(help.assert_exit(0).stdout.contains("Usage: kubectl webhook-await check"), "{help}");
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
    for (typed, offered) in [("ch", "check"), ("wait --stab", "--stable-for"), ("check --dial p", "port-forward")] {
        let mut bash = Command::new("bash");
        bash.args(["-s", "--"]).args(typed.split(' '));
        let outcome = Running::start(bash, format!("{script}{press_tab}").into()).finish();
        assert_eq!(outcome.assert_exit(0).stdout.trim(), offered, "after {typed}: {outcome}");
    }
}

#[test]
fn other_shells_get_a_script_with_the_flags() {
    for (shell, opening) in
        [("zsh", "#compdef webhook-await"), ("fish", "complete -c webhook-await"), ("powershell", "Register-Argument")]
    {
        let script = completions(shell).assert_exit(0).stdout.clone();
        assert!(script.contains(opening) && script.contains("stable-for"), "{shell}: {script}");
    }
    completions("tcsh").assert_exit(2);
}
