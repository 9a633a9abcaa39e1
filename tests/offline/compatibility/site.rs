//! A folder to run the binary in, with no cluster.

use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

pub const OBJECT: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";

/// It holds `object.yaml`, and `tree/branch/object.yaml`.
pub struct Site(pub TempDir);

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Site {
    pub fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        std::fs::create_dir_all(site.0.path().join("tree/branch")).unwrap();
        site.write("object.yaml", OBJECT);
        site.write("tree/branch/object.yaml", OBJECT);
        site
    }

    pub fn write(&self, name: &str, content: &str) {
        std::fs::write(self.0.path().join(name), content).unwrap();
    }

    /// Writes `kubeconfig`. Its contexts are `home`, the current one, and `away`, each with a namespace of that name.
    pub fn kubeconfig(&self, server: &str) {
        let context = |name| json!({"name": name, "context": {"cluster": "c", "user": "u", "namespace": name}});
        let cluster = json!({"server": server, "insecure-skip-tls-verify": true});
        let config = json!({"current-context": "home", "contexts": [context("home"), context("away")],
            "clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": {"token": "t"}}]});
        self.write("kubeconfig", &config.to_string());
    }

    /// Leading `NAME=value` words are variables.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_webhook-await"));
        command
            .current_dir(&self.0)
            .env_clear()
            .env("HOME", self.0.path())
            .stdin(Stdio::null());
        let mut words = line.split_whitespace().peekable();
        while let Some((name, value)) = words
            .next_if(|word| word.starts_with(char::is_uppercase))
            .and_then(|word| word.split_once('='))
        {
            command.env(name, value);
        }
        command.args(words);
        command
    }

    #[track_caller]
    pub fn exits(&self, code: i32, line: &str) -> Ran {
        let output = self.command(line).output().unwrap();
        let ran = Ran {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        };
        assert_eq!(ran.code, Some(code), "{line}\n{}{}", ran.stdout, ran.stderr);
        ran
    }
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}
