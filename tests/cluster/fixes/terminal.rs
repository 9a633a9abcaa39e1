//! The engineer's shell, and the commands in a text report.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::lab::*;

/// Creates a ConfigMap in the rig's namespace.
pub const APPLY: &str = "kubectl apply -f app.yaml";

/// A folder that holds `app.yaml`. kubectl is the lab's administrator there. `webhook-await` has an account of its
/// own, so that the rig's audit shows that it ran none of the commands itself.
pub struct Terminal {
    pub folder: PathBuf,
}

impl Terminal {
    pub fn new(rig: &Rig) -> Self {
        Self::with_account(rig, rig.admin())
    }

    pub fn with_account(rig: &Rig, account: &Account) -> Self {
        let kubeconfig = account.kubeconfig.display();
        // The lab has no kubelet to forward a port.
        let script = format!(
            "#!/bin/sh\nKUBECONFIG='{kubeconfig}' WEBHOOK_AWAIT_DIAL=direct exec '{}' \"$@\"\n",
            binary()
        );
        let program = rig.file("bin/webhook-await", script);
        std::fs::set_permissions(program, PermissionsExt::from_mode(0o755)).unwrap();
        let metadata = json!({"name": "truth-app", "namespace": rig.name});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        let app = rig.file("app.yaml", object.to_string());
        Self {
            folder: Path::new(&app).parent().unwrap().into(),
        }
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Finished {
        let path = std::env::var("PATH").unwrap();
        let mut shell = Command::new("sh");
        shell
            .args(["-c", line])
            .current_dir(&self.folder)
            .env("PATH", format!("{}/bin:{path}", self.folder.display()));
        Running::start(shell, Vec::new()).finish()
    }

    /// Tries the write, which must fail, and hands its error to `check`.
    #[track_caller]
    pub fn diagnose(&self, cause: &str) -> Finished {
        self.run(APPLY).assert_exit(1);
        let report = self.run(&format!("{APPLY} 2>&1 | webhook-await check --error -"));
        report.assert_exit(1).assert_prints(&format!("\n{cause}: "));
        report
    }

    /// Runs each line as it stands. There must be some, and all must succeed.
    #[track_caller]
    pub fn paste(&self, lines: &[&str]) {
        assert!(!lines.is_empty(), "there is no command to paste");
        for line in lines {
            let ran = self.run(line);
            assert_eq!(ran.code, Some(0), "{line}\n{ran}");
        }
    }

    /// The API server takes a moment to see a change to a configuration.
    #[track_caller]
    pub fn until_applied(&self) -> Finished {
        let mut last = None;
        patiently(|| last.insert(self.run(APPLY)).code == Some(0));
        let last = last.unwrap();
        last.assert_exit(0);
        last
    }

    /// The YAML files that commands have left here, parsed.
    pub fn backups(&self) -> Vec<(PathBuf, Value)> {
        let files = std::fs::read_dir(&self.folder).unwrap();
        let parsed = |path: PathBuf| {
            let text = std::fs::read_to_string(&path).unwrap();
            (path, serde_saphyr::from_str(&text).unwrap())
        };
        files
            .map(|file| file.unwrap().path())
            .filter(|path| path.extension().is_some_and(|own| own == "yaml"))
            .filter(|path| !path.ends_with("app.yaml"))
            .map(parsed)
            .collect()
    }
}

pub trait TextReport {
    /// The indented lines after each `fix:` or `stop-gap:`.
    fn commands(&self, heading: &str) -> Vec<&str>;
    /// The rest of each `see:` or `undo:` line.
    fn after(&self, heading: &str) -> Vec<&str>;
    fn assert_prints(&self, words: &str) -> &Self;
}

impl TextReport for Finished {
    fn commands(&self, heading: &str) -> Vec<&str> {
        let (mut commands, mut is_below) = (Vec::new(), false);
        for line in self.stdout.lines() {
            match line.strip_prefix("       ") {
                Some(command) => commands.extend(is_below.then_some(command)),
                None => is_below = line.trim_start().starts_with(heading),
            }
        }
        commands
    }

    fn after(&self, heading: &str) -> Vec<&str> {
        let lines = self.stdout.lines();
        lines
            .filter_map(|line| Some(line.trim_start().strip_prefix(heading)?.trim()))
            .collect()
    }

    #[track_caller]
    fn assert_prints(&self, words: &str) -> &Self {
        assert!(self.stdout.contains(words), "wanted {words:?}: {self}");
        self
    }
}

/// An entry that calls a Service of this name in the rig's namespace.
pub fn calling(rig: &Rig, entry: &str, service: &str) -> Value {
    rig.entry(entry)
        .with(json!({"clientConfig": {"service": {"name": service}}}))
}

/// A configuration, less the fields that the lab's own writes change.
pub fn configuration(rig: &Rig, collection: &str, name: &str) -> Value {
    let stored = rig.api.get(&format!("{collection}/{name}"));
    stored.with(json!({"metadata": {"resourceVersion": null, "managedFields": null}}))
}

/// A working webhook on the same writes as the rig's own, with a namespace and a CA of its own.
pub struct Bystander {
    rig: Rig,
    before: Value,
}

impl Bystander {
    pub fn beside(other: &Rig) -> Self {
        let mut rig = Rig::new("bystander");
        let both = json!({"key": "rig", "operator": "In", "values": [rig.name, other.name]});
        let selector = json!({"matchLabels": null, "matchExpressions": [both]});
        rig.pod()
            .service()
            .hook(json!({"namespaceSelector": selector}))
            .until_called();
        let before = configuration(&rig, VALIDATING, &rig.name);
        Self { rig, before }
    }

    /// Its configuration is untouched, and it was asked about the write.
    #[track_caller]
    pub fn assert_in_place(&self) {
        assert_eq!(
            configuration(&self.rig, VALIDATING, &self.rig.name),
            self.before
        );
        assert!(admitted(&self.rig, "/admit"));
    }
}

/// Whether a real write of `app.yaml` came to this path of the rig's pods.
pub fn admitted(rig: &Rig, path: &str) -> bool {
    rig.requests().iter().any(|request| {
        let review = &request.review["request"];
        request.path == path && review["name"] == "truth-app" && review["dryRun"] == false
    })
}
