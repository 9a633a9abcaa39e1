//! The command line: bad usage, help, and kubectl's habits.

use std::process::Command;

use serde_json::json;

use crate::site::Site;

#[test]
fn bad_usage_is_named_before_any_request() {
    let site = Site::new();
    site.write(
        "secret.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: a}",
    );
    site.write("broken.yaml", "apiVersion: v1\nkind: Pod\n  metadata: [");
    site.write("empty.yaml", "# nothing\n");
    site.write("mark.yaml", b"\xff\xfe");
    site.write("list.yaml", "apiVersion: v1\nkind: List\nitems: []");
    std::fs::create_dir(site.folder.path().join("out")).unwrap();
    site.write("out/app.yaml", "");
    std::fs::create_dir(site.folder.path().join("base")).unwrap();
    site.write("base/kustomization.yaml", "resources: [app.yaml]");
    site.write(
        "overlay.yaml",
        "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization",
    );
    for (line, words) in [
        ("wait", "name something to wait for"),
        ("wait svc/a --frobnicate", "--frobnicate"),
        ("wait deploy/a", "\"deploy/a\""),
        ("apply -f a.yaml b.crds.yaml", "put -f before each"),
        ("wait svc/a --timeout 30", "as in 30s"),
        ("wait svc/a --timeout -5s", "negative"),
        ("WEBHOOK_AWAIT_TIMEOUT=soon wait svc/a", "'soon'"),
        ("WEBHOOK_AWAIT_QUIET=perhaps wait svc/a", "perhaps"),
        ("wait svc/a --stable-for 5m", "shorter than --timeout"),
        ("wait svc/a --min-ready 0", "--min-ready"),
        ("wait svc/a --require none", "called, routed, direct"),
        ("wait svc/a -n Not_One", "Not_One"),
        ("wait -l a=b=c", "--selector"),
        ("wait svc/a --context other", "no context \"other\""),
        ("wait svc/a --kubeconfig absent", "absent: No such file"),
        (
            "wait svc/a --probe absent.yaml",
            "absent.yaml: No such file",
        ),
        ("wait svc/a --probe broken.yaml", "broken.yaml:3: "),
        (
            "wait svc/a --probe empty.yaml",
            "empty.yaml: it holds no object",
        ),
        (
            "wait svc/a --probe secret.yaml",
            "a Secret cannot be a probe",
        ),
        ("wait svc/a --probe-resource secrets", "is never used"),
        ("wait svc/a -f=", "-f: name a file"),
        ("wait -f=-,-", "only once"),
        ("wait -f *.absent", "*.absent: No such file"),
        ("wait svc/a --all=perhaps", "perhaps"),
        ("wait -f -", "standard input: it is empty"),
        ("wait -f mark.yaml", "mark.yaml: it holds no object"),
        ("wait -f list.yaml", "list.yaml: it holds no object"),
        ("wait -f out", "out: its files are all empty"),
        ("wait -f /dev/null", "/dev/null: it is empty"),
        (
            "wait -f https://example.invalid/a.yaml",
            "does not fetch URLs",
        ),
        ("rbac svc/a --require called", "--probe-resource"),
        ("rbac svc/a", "--require routed"),
        (
            "job vwc/a --image i --as init-container",
            "--probe-resource",
        ),
        (
            "rbac svc/a --probe-resource validatingadmissionpolicies.admissionregistration.k8s.io",
            "no webhook or policy sees",
        ),
        ("wait svc/a --exclude deploy/a", "\"deploy/a\""),
        ("check --error -", "2>&1"),
        ("check --error secret.yaml", "it names no webhook"),
        ("check --error - -f -", "only once"),
        ("check --as-group admins", "only with a user"),
        ("--context other wait svc/a", "no context \"other\""),
        ("-n a --kubeconfig=absent check", "absent: No such file"),
        ("wait -f base", "pipe `kubectl kustomize base` to -f -"),
        ("apply -f base/kustomization.yaml", "kubectl kustomize base"),
        ("plan -f overlay.yaml", "kubectl kustomize ."),
        ("watch --interval 0", "at least 1s"),
        ("watch --listen 9464", "write IP:PORT"),
        ("explain ca-missmatch", "did you mean ca-mismatch?"),
    ] {
        site.refuses(line, words);
    }
}

#[test]
fn each_help_is_as_reviewed() {
    let site = Site::new();
    insta::assert_snapshot!("help", site.run("--help").stdout);
    let commands =
        "wait check audit watch explain apply delete run plan job rbac completions version";
    for command in commands.split(' ') {
        let help = site.run(&format!("{command} --help")).stdout;
        insta::assert_snapshot!(format!("help-{command}"), help);
    }
}

#[test]
fn explain_prints_each_entry_of_the_manual() {
    let site = Site::new();
    let list = site.run("explain").stdout;
    let names: Vec<&str> = list
        .lines()
        .filter_map(|line| line.split(' ').next())
        .filter(|name| name.starts_with(char::is_lowercase))
        .collect();
    assert!(names.len() > 30, "{list}");
    for name in names {
        let entry = site.run(&format!("--context absent explain {name}")).stdout;
        assert!(entry.starts_with(&format!("{name}\n")), "{entry}");
        assert!(
            entry.contains("\nFix: ") && !entry.contains("```"),
            "{entry}"
        );
    }
}

#[test]
fn kubectls_habits_work() {
    let site = Site::new();
    assert_eq!(site.run("version").stdout, site.run("--version").stdout);
    let after = site.run("rbac svc/a -n ci --require routed").stdout;
    assert!(after.contains("namespace: ci"));
    for line in ["-n ci", "-nci", "--namespace=ci", "-n x -n ci --context c"] {
        assert_eq!(
            site.run(&format!("{line} rbac svc/a --require routed"))
                .stdout,
            after,
            "{line}"
        );
    }
    let ran = site.run("-n ci check -v --timeout 100ms");
    let server = format!("https://{}", site.server.local_addr().unwrap());
    assert!(ran.stderr.contains("the whole cluster"), "{}", ran.stderr);
    assert!(ran.stderr.contains(&server) && ran.stdout.contains(&server));
}

#[test]
fn the_kubectl_plugin_prints_completions() {
    let site = Site::new();
    let plugin = site.folder.path().join("kubectl-webhook_await");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_webhook-await"), &plugin).unwrap();
    for shell in ["bash", "zsh", "fish"] {
        let output = Command::new(&plugin)
            .args(["completions", shell])
            .output()
            .unwrap();
        assert!(output.status.success(), "{shell}");
        assert!(
            String::from_utf8(output.stdout)
                .unwrap()
                .contains("stable-for")
        );
    }
}

#[test]
fn files_are_named_as_kubectl_takes_them() {
    let site = Site::new();
    std::fs::create_dir_all(site.folder.path().join("tree/deep")).unwrap();
    for (file, name) in [
        ("a.yaml", "a"),
        ("b.yaml", "b"),
        ("c,d.yml", "comma"),
        ("tree/top.yaml", "top"),
        ("tree/deep/low.yaml", "low"),
    ] {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        site.write(file, object.to_string());
    }
    site.write("empty.yaml", "");
    for (flags, expected) in [
        ("-f b.yaml,a.yaml", "b a"),
        ("-f= -f a.yaml", "a"),
        ("-f c,d.yml", "comma"),
        ("-f \"c,d.yml\",a.yaml", "comma a"),
        ("-f *.yaml", "a b"),
        ("-f [^a].yaml,tr?e", "b top"),
        ("-f [!a].yaml", "a"),
        ("-f **/*.yaml", "top"),
        ("-f tr* --recursive=true", "low top"),
        ("-f tree -R --recursive=false", "top"),
        ("-f tree -R=true", "low top"),
    ] {
        let ran = site.run(&format!("plan -o json {flags}"));
        let mut names: Vec<_> = ["a", "b", "comma", "top", "low"]
            .into_iter()
            .filter_map(|name| Some((ran.stdout.find(&format!("\"name\": \"{name}\""))?, name)))
            .collect();
        names.sort();
        let names: Vec<_> = names.into_iter().map(|(_, name)| name).collect();
        assert_eq!(names.join(" "), expected, "{flags}: {}", ran.stderr);
    }
}

#[test]
fn an_empty_value_leaves_a_flag_of_kubectls_unset() {
    let site = Site::new();
    let line = "rbac svc/a --require routed";
    let unset = site.run(line).stdout;
    assert!(unset.contains("namespace: home"));
    // A space at the end makes an empty word.
    for flags in [
        "-n ",
        "-n other --namespace=",
        "--kubeconfig ",
        "--context ",
    ] {
        let ran = site.run(&format!("{line} {flags}"));
        assert_eq!(ran.stdout, unset, "{flags}: {}", ran.stderr);
    }
}
