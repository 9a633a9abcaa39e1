//! A folder of kubeconfigs, and servers that note what kubectl and the gate each send them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use crate::lab::*;

/// In a site's files and commands, `$NAME` stands for what [`Site::fill`] gives it.
pub const KUBECONFIG: &str = "\
apiVersion: v1
kind: Config
current-context: c
contexts:
- name: c
  context: {cluster: k, user: u}
clusters:
- name: k
  cluster:
    server: https://$TLS
    certificate-authority: ca.crt
users:
- name: u
  user:
    token: t0ken
";

const KUBECTL: &str = "kubectl get --raw /apis";

pub struct Site {
    folder: TempDir,
    ca: Cert,
    pub tls: Server,
    plain: Server,
    traffic: Arc<Mutex<Traffic>>,
}

impl Site {
    /// It holds `ca.crt`, `server.crt`, `token`, and a credential plugin `bin/plugin` whose token is its argument,
    /// its `$WORD` and a digest of its request.
    pub fn new() -> Self {
        let ca = Cert::ca("site");
        let leaf = Draft::leaf(&["127.0.0.1", "api.example"]).signed_by(&ca);
        let traffic = Arc::<Mutex<Traffic>>::default();
        let forbid = serve().cert(leaf.clone()).get(|_| Reply::new(403, ""));
        let start = |serve| Server::start("127.0.0.1:0".parse().unwrap(), serve, traffic.clone());
        let site = Self {
            folder: TempDir::new().unwrap(),
            tls: start(forbid.clone()),
            plain: start(forbid.plain()),
            ca,
            traffic,
        };
        site.write("ca.crt", &site.ca.pem);
        site.write("server.crt", &leaf.pem);
        site.write("other-ca.crt", Cert::ca("other").pem);
        site.write("token", "from-file\n");
        // The request's fields are sorted, since their order is free.
        let plugin = r#"#!/bin/sh
            digest=$(echo "$KUBERNETES_EXEC_INFO" | tr '{},' '\n\n\n' | grep . | sort | cksum | cut -d' ' -f1)
            printf '{"apiVersion": "client.authentication.k8s.io/%s", "kind": "ExecCredential", "status": {"token": "%s"}}' \
                "${VERSION:-v1}" "$1-$WORD-$digest"
        "#;
        fs::set_permissions(
            site.write("bin/plugin", plugin),
            fs::Permissions::from_mode(0o755),
        )
        .unwrap();
        site
    }

    pub fn fill(&self, text: &str) -> String {
        text.replace("$TLS", &self.tls.address.to_string())
            .replace("$PORT", &self.tls.address.port().to_string())
            .replace("$PLAIN", &self.plain.address.to_string())
            .replace("$CA_DATA", &b64(&self.ca.pem))
            .replace("$FOLDER", self.folder.path().to_str().unwrap())
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Runs a line of bash in the folder, which is also the home folder.
    pub fn run(&self, line: &str) -> Finished {
        let mut bash = Command::new("bash");
        bash.args(["--norc", "-c", &self.fill(line)])
            .current_dir(&self.folder)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.folder.path());
        Running::start(bash, Vec::new()).finish()
    }

    /// What kubectl and the gate send when each stands for `{}` in `line`: the server's path, and the headers that
    /// say who is asking. `None` if nothing arrives.
    pub fn sent_by_both(&self, line: &str) -> [Option<String>; 2] {
        let gate = format!("{} check vwc/a --timeout 20s", binary());
        [KUBECTL, &gate].map(|program| {
            let outcome = self.run(&line.replace("{}", program));
            assert!(matches!(outcome.code, Some(1..=3)), "{line}: {outcome}");
            assert!(
                program == KUBECTL || !outcome.to_string().contains("t0ken"),
                "{outcome}"
            );
            let requests = std::mem::take(&mut self.traffic.lock().unwrap().requests);
            requests.first().map(describe)
        })
    }
}

fn describe(request: &Request) -> String {
    let mut parts = Vec::new();
    for (name, value) in &request.headers {
        if name == "authorization" || name.starts_with("impersonate-") {
            parts.push(format!("{name}: {value}"));
        }
    }
    parts.sort();
    let prefix = request.path.split("/api").next().unwrap();
    format!(
        "{}{prefix} {}",
        request.header("host").unwrap(),
        parts.join(", ")
    )
}
