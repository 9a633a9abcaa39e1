//! The programs that the tests drive.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde_json::Value;

/// How long anything that should happen may take on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

pub const BINARY: &str = env!("CARGO_BIN_EXE_webhook-await");

#[derive(Clone, Copy, Debug)]
pub enum Helm {
    V3,
    V4,
}

/// A command that has ended.
#[must_use]
pub struct Run {
    command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// Asserts success, and gives the standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(
            self.succeeded(),
            "{} failed:\n{}{}",
            self.command,
            self.stdout,
            self.stderr
        );
        self.stdout
    }

    /// Asserts failure, with each of these in the output.
    #[track_caller]
    pub fn fails_with(self, wanted: &[&str]) {
        let output = self.stdout.clone() + &self.stderr;
        assert!(!self.succeeded(), "{} succeeded:\n{output}", self.command);
        for words in wanted {
            assert!(
                output.contains(words),
                "{} did not say {words:?}:\n{output}",
                self.command
            );
        }
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }
}

/// Runs a program with the words of `line` as its arguments, and `input` as its standard input.
pub fn run(program: impl AsRef<Path>, line: &str, input: &str) -> Run {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    let command = format!("`{} {line}`", program.as_ref().display());
    let output = Command::new("timeout")
        .arg((PATIENCE * 2).as_secs().to_string())
        .arg(program.as_ref())
        .args(line.split_whitespace())
        .current_dir(workspace())
        .env("KUBECACHEDIR", workspace().join("cache"))
        .stdin(stdin)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Run {
        command,
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

pub fn kubectl(line: &str) -> Run {
    run("kubectl", line, "")
}

/// The pods of a namespace, deleted ones too, as each write of their status left them.
pub fn pod_history(namespace: &str) -> Vec<Value> {
    let log = std::fs::read(Path::new(&setting("NODE_DIR")).join("audit.jsonl")).unwrap();
    String::from_utf8_lossy(&log)
        .split_inclusive('\n')
        // The last entry may be half written.
        .filter(|entry| entry.ends_with('\n') && entry.contains(namespace))
        .map(|entry| serde_json::from_str::<Value>(entry).unwrap())
        .map(|mut entry| entry["responseObject"].take())
        .filter(|pod| pod["metadata"]["namespace"] == namespace)
        .collect()
}

/// Runs a command on the node's network.
pub fn on_node(line: &str) -> Run {
    run(
        concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/node"),
        &format!("exec {line}"),
        "",
    )
}

impl Helm {
    pub const BOTH: [Self; 2] = [Self::V3, Self::V4];

    pub fn program(self) -> String {
        setting(match self {
            Self::V3 => "HELM3",
            Self::V4 => "HELM4",
        })
    }

    pub fn run(self, line: &str) -> Run {
        run(self.program(), line, "")
    }

    pub fn with(self, line: &str, values: &Value) -> Run {
        run(
            self.program(),
            &format!("{line} --values -"),
            &values.to_string(),
        )
    }

    #[track_caller]
    pub fn template(self, line: &str, values: &Value) -> Vec<Value> {
        documents(&self.with(&format!("template {line}"), values).ok())
    }
}

fn setting(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set: run these tests with `make e2e`"))
}

/// Where commands run: a copy of the charts, examples and docs, with their dependencies built.
pub fn workspace() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = tempfile::tempdir_in(setting("NODE_DIR")).unwrap().keep();
        let mut copy = Command::new("cp");
        copy.current_dir(env!("CARGO_MANIFEST_DIR")).args([
            "-r",
            "helm-hook",
            "examples",
            "docs",
            "tests/node/aliases",
        ]);
        assert!(copy.arg(&folder).status().unwrap().success());
        let examples =
            ["webhook", "app", "waves", "worker"].map(|name| format!("examples/charts/{name}"));
        for chart in examples.iter().map(String::as_str).chain(["aliases"]) {
            let mut helm = Command::new(Helm::V4.program());
            let output = helm
                .current_dir(&folder)
                .args(["dependency", "update", "--skip-refresh", chart])
                .output();
            assert!(output.as_ref().unwrap().status.success(), "{output:?}");
        }
        folder
    })
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(workspace().join(path)).unwrap()
}

pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple::<Value>(yaml)
        .unwrap()
        .into_iter()
        .filter(Value::is_object)
        .flat_map(|document| match document["items"].as_array() {
            Some(items) => items.clone(),
            None => vec![document],
        })
        .collect()
}

/// The objects as one stream for `kubectl -f -`.
pub fn stream<'a>(objects: impl IntoIterator<Item = &'a Value>) -> String {
    objects
        .into_iter()
        .map(|object| format!("---\n{object}\n"))
        .collect()
}

/// The items of an array; none if it is absent.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The only object of this kind.
#[track_caller]
pub fn only<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    let found: Vec<_> = objects
        .iter()
        .filter(|object| object["kind"] == kind)
        .collect();
    assert_eq!(found.len(), 1, "objects of kind {kind}");
    found[0]
}

#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !happened() {
        assert!(Instant::now() < deadline, "still waiting for {what}");
        std::thread::sleep(Duration::from_millis(500));
    }
}
