//! The real binary with no cluster: usage, input, limits and `rbac`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder to run in, whose kubeconfig names a server that accepts connections and says nothing.
struct Site {
    folder: TempDir,
    server: TcpListener,
    /// The most that the binary may allocate.
    memory_mib: usize,
}

struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Site {
    fn new() -> Self {
        let site = Self {
            folder: TempDir::new().unwrap(),
            server: TcpListener::bind("127.0.0.1:0").unwrap(),
            memory_mib: 64,
        };
        site.server.set_nonblocking(true).unwrap();
        site.user(json!({"token": "s3cret"}));
        site
    }

    fn user(&self, user: Value) {
        let cluster = json!({"server": format!("https://{}", self.server.local_addr().unwrap()), "insecure-skip-tls-verify": true});
        let config = json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "home"}}],
            "clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": user}]});
        self.write("kubeconfig", config.to_string());
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(name), content).unwrap();
    }

    /// Leading `NAME=value` words are variables.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args([
            "-c",
            &format!(r#"ulimit -d {} && exec "$0" "$@""#, self.memory_mib << 10),
            env!("CARGO_BIN_EXE_webhook-await"),
        ]);
        command
            .current_dir(self.folder.path())
            .env_clear()
            .env("KUBECONFIG", "kubeconfig")
            .env("HOME", self.folder.path());
        let mut words = line.split(' ').peekable();
        while let Some((name, value)) = words
            .next_if(|word| word.starts_with(char::is_uppercase))
            .and_then(|word| word.split_once('='))
        {
            command.env(name, value);
        }
        command.args(words);
        command
    }

    fn run(&self, line: &str) -> Ran {
        let output = self.command(line).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    fn refuses(&self, line: &str, words: &str) {
        let Ran {
            code,
            stdout,
            stderr,
        } = self.run(line);
        assert!(
            code == Some(2) && stdout.is_empty() && stderr.contains(words),
            "{line}: exit {code:?}: {stderr}"
        );
        assert!(self.server.accept().is_err(), "{line} sent a request");
    }
}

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
fn input_past_a_limit_is_refused_in_little_memory() {
    let site = Site::new();
    let head = "apiVersion: v1\nkind: ConfigMap\n";
    let laughs: String = (1..12)
        .map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)))
        .collect();
    site.write("laughs.yaml", format!("{head}a0: &a0 [x]\n{laughs}"));
    site.write(
        "wide.yaml",
        format!(
            "{head}a: &a {}\nb: [{}]",
            "x".repeat(1 << 20),
            "*a,".repeat(5000)
        ),
    );
    let copies = format!(
        "{head}a: &a [{}]\nb: [{}]\n---\n",
        "{k: v},".repeat(100),
        "*a,".repeat(200)
    );
    site.write("many.yaml", copies.repeat(200));
    site.write("deep.yaml", format!("{head}a: {}", "[".repeat(100_000)));
    site.write(
        "many.json",
        format!("{{\"a\": [{}0]}}", "{},".repeat(600_000)),
    );
    let huge = std::fs::File::create(site.folder.path().join("huge.yaml"));
    huge.unwrap().set_len(700 << 20).unwrap();
    site.write("deep.json", "{\"a\":".repeat(100_000));
    for (file, words) in [
        ("huge.yaml", "larger than the limit of 64 MiB"),
        ("many.json", "more values than the limit"),
        ("laughs.yaml", "aliases expand past the limit"),
        ("wide.yaml", "aliases expand past the limit"),
        ("many.yaml", "aliases expand past the limit"),
        ("deep.yaml", "nests deeper than the limit"),
        ("deep.json", "nests deeper than the limit"),
    ] {
        site.refuses(&format!("wait -f {file}"), words);
    }
    for file in ["huge.yaml", "/dev/zero"] {
        site.refuses(
            &format!("wait svc/a --kubeconfig {file}"),
            "larger than the limit of 16 MiB",
        );
    }
    let site = Site {
        memory_mib: 192,
        ..site
    };
    site.refuses("wait -f /dev/zero", "larger than the limit of 64 MiB");
}

#[test]
fn a_large_list_is_read_in_ten_times_its_size() {
    let site = Site {
        memory_mib: 30,
        ..Site::new()
    };
    let container = json!({"name": "c", "image": "i", "ports": [{"containerPort": 80}], "env": [{"name": "A", "value": "b"}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "labels": {"a": "b"}}, "spec": {"containers": [container, container]}});
    let count = (3 << 20) / pod.to_string().len();
    // The last item is a fault, which shows that all before it were read.
    let items = format!("{pod},\n").repeat(count) + "{}";
    site.write(
        "list.json",
        format!(r#"{{"items": [{items}], "apiVersion": "v1", "kind": "List"}}"#),
    );
    site.write(
        "list.yaml",
        format!("items: [{items}]\napiVersion: v1\nkind: List"),
    );
    for file in ["list.json", "list.yaml"] {
        site.refuses(
            &format!("wait -f {file}"),
            &format!("{file}:{}: this object has no kind", count + 1),
        );
    }
}

#[test]
fn no_cluster_is_exit_3_with_a_report() {
    let site = Site::new();
    for line in [
        "KUBECONFIG=absent wait svc/a -o json",
        "WEBHOOK_AWAIT_OUTPUT=json WEBHOOK_AWAIT_DIAL= wait svc/a --timeout 1s",
    ] {
        let ran = site.run(line);
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(
            (ran.code, &report["webhooks"][0]["cause"]),
            (Some(3), &json!("cluster-unreachable")),
            "{line}"
        );
    }
    assert_eq!(
        site.run("KUBECONFIG=absent wait svc/a --on-timeout continue")
            .code,
        Some(0)
    );
}

#[test]
fn no_token_is_printed() {
    let site = Site::new();
    site.write(
        "garbled",
        "current-context: c\ncontexts: [{name: c, context: {cluster: c, user: u}}]\nclusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]\n\
         users:\n- name: u\n  user: {token: s3cret, exec: s3cret}\n",
    );
    let mut runs = vec![
        site.run("wait svc/a --kubeconfig garbled"),
        site.run("wait svc/a -v --timeout 1s"),
    ];
    for script in ["echo s3cret; exit 1", "echo '{\"status\": \"s3cret\"}'"] {
        site.user(json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": ["-c", script]}}));
        runs.push(site.run("check svc/a -v"));
    }
    for Ran {
        code,
        stdout,
        stderr,
    } in runs
    {
        assert!(
            matches!(code, Some(2 | 3)) && !format!("{stdout}{stderr}").contains("s3cret"),
            "{code:?} {stdout}{stderr}"
        );
    }
}

#[test]
fn input_that_never_ends_meets_the_deadline() {
    let site = Site::new();
    let mut gate = site
        .command("wait -f - --timeout 200ms")
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut input = gate.stdin.take().unwrap();
    input.write_all(b"apiVersion: v1\n").unwrap();
    assert_eq!(gate.wait().unwrap().code(), Some(2));
}

#[test]
fn rbac_is_the_least_for_each_target() {
    let site = Site::new();
    let named = site.run("rbac vwc/123 -n ci --require direct").stdout;
    insta::assert_snapshot!("named", named);
    assert!(site.server.accept().is_err());
    // The silent server does not tell its version.
    insta::assert_snapshot!(
        "service",
        site.run("rbac service/cert-manager/webhook --probe-resource issuers.cert-manager.io")
            .stdout
    );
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
fn a_gate_job_leaves_out_what_it_is_told_to() {
    let job = Site::new()
        .run("job --all --exclude svc/a,b.example.com --skip-fail-open --image i --require direct");
    for word in [
        "--exclude=service/home/a",
        "--exclude=b.example.com",
        "--skip-fail-open",
    ] {
        assert!(job.stdout.contains(word), "{}{}", job.stdout, job.stderr);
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

#[test]
fn output_that_cannot_be_written_is_not_exit_0() {
    let site = Site::new();
    for line in [
        "KUBECONFIG=absent wait svc/a --on-timeout continue -o json",
        "KUBECONFIG=absent wait svc/a --on-timeout continue",
        "explain",
    ] {
        let full = std::fs::File::create("/dev/full").unwrap();
        let output = site.command(line).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(3), "{line}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write"));
    }
}

#[test]
fn json_has_a_report_when_a_signal_comes_before_the_input_has_ended() {
    let site = Site::new();
    for (command, verdict) in [("wait", "ready"), ("apply", "applied")] {
        let mut gate = site.command(&format!("{command} -f - -o json"));
        gate.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut gate = gate.stderr(Stdio::null()).spawn().unwrap();
        // More than a pipe holds, so this returns only once the gate is reading.
        let mut input = gate.stdin.take().unwrap();
        input.write_all(&vec![b'\n'; 2 << 20]).unwrap();
        let kill = format!("kill -TERM {}", gate.id());
        let killed = Command::new("sh").args(["-c", &kill]).status();
        assert!(killed.unwrap().success());
        let output = gate.wait_with_output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(143));
        assert_eq!(report[verdict], false, "{report}");
        assert!(report["error"].as_str().unwrap().contains("signal"));
    }
}

#[test]
fn too_few_file_descriptors_are_exit_3_with_a_report() {
    let site = Site::new();
    site.write("a.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: a}}");
    for limit in 4..=12 {
        let line = format!("ulimit -n {limit}; exec \"$0\" wait -f a.yaml -o json --timeout 200ms");
        let output = Command::new("/bin/sh")
            .args(["-c", &line, env!("CARGO_BIN_EXE_webhook-await")])
            .current_dir(site.folder.path())
            .env("KUBECONFIG", "kubeconfig")
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(3), "{limit}: {output:?}");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["ready"], false, "{limit}");
    }
}

#[test]
fn a_write_is_not_granted_for_a_cluster_that_is_too_old_for_its_policy() {
    let site = Site::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = json!({"server": format!("http://{}", server.local_addr().unwrap())});
    let config = json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}], "clusters": [{"name": "c", "cluster": cluster}]});
    site.write("kubeconfig", config.to_string());
    let cases = [
        ("rbac", "v1.29.4-eks-1", 2),
        ("job --image i", "v1.29.0", 2),
        ("rbac", "v1.30.0", 0),
    ];
    std::thread::spawn(move || {
        for ((_, version, _), socket) in cases.iter().zip(server.incoming().flatten()) {
            let request = BufReader::new(&socket).lines().map_while(Result::ok);
            request.take_while(|line| !line.is_empty()).for_each(drop);
            let body = json!({"gitVersion": version});
            write!(
                &socket,
                "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}"
            )
            .unwrap();
        }
    });
    for (command, version, status) in cases {
        let ran = site.run(&format!("{command} svc/a --probe-resource configmaps"));
        assert_eq!(ran.code, Some(status), "{version}: {}", ran.stderr);
        assert_eq!(ran.stdout.is_empty(), ran.stderr.contains("--no-policy"));
    }
}
