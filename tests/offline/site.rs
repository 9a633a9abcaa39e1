//! Runs the real binary with no cluster.

use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder to run in, whose kubeconfig names a server that accepts connections and says nothing.
pub struct Site {
    pub folder: TempDir,
    pub server: TcpListener,
    /// The most that the binary may allocate.
    pub memory_mib: usize,
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Site {
    pub fn new() -> Self {
        let site = Self {
            folder: TempDir::new().unwrap(),
            server: TcpListener::bind("127.0.0.1:0").unwrap(),
            memory_mib: 64,
        };
        site.server.set_nonblocking(true).unwrap();
        site.user(json!({"token": "s3cret"}));
        site
    }

    pub fn user(&self, user: Value) {
        let cluster = json!({"server": format!("https://{}", self.server.local_addr().unwrap()), "insecure-skip-tls-verify": true});
        let config = json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "home"}}],
            "clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": user}]});
        self.write("kubeconfig", config.to_string());
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(name), content).unwrap();
    }

    /// Leading `NAME=value` words are variables.
    pub fn command(&self, line: &str) -> Command {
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

    pub fn run(&self, line: &str) -> Ran {
        let output = self.command(line).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, words: &str) {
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
