//! The API servers' audit logs, which hold every request that a service account made.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use serde_json::Value;

use super::lab_dir;

/// The length of each log at some moment.
pub(super) type Marks = HashMap<PathBuf, u64>;

#[derive(Clone, Debug)]
pub struct AuditEvent {
    pub verb: String,
    pub uri: String,
    /// Empty for a URL such as `/metrics`.
    pub resource: String,
    pub subresource: String,
}

impl AuditEvent {
    pub fn is_dry_run(&self) -> bool {
        self.uri
            .split(['?', '&'])
            .any(|parameter| parameter == "dryRun=All")
    }

    /// Not a real write, not a DELETE of any kind, and nothing to do with Secrets.
    pub fn is_harmless(&self) -> bool {
        let stores_nothing = matches!(&*self.verb, "get" | "list" | "watch")
            || self.is_dry_run()
            || self.subresource == "portforward"
            || self.resource.starts_with("selfsubject");
        stores_nothing && self.resource != "secrets" && !self.verb.starts_with("delete")
    }
}

pub(super) fn marks() -> Marks {
    let files = fs::read_dir(lab_dir().join("log"))
        .unwrap()
        .map(Result::unwrap);
    let logs = files.filter(|file| file.file_name().to_string_lossy().starts_with("audit-"));
    logs.map(|log| (log.path(), log.metadata().unwrap().len()))
        .collect()
}

pub(super) fn events(user: &str, since: &Marks) -> Vec<AuditEvent> {
    let quoted = format!("\"{user}\"");
    let mut events = Vec::new();
    for path in marks().into_keys() {
        let mut log = File::open(&path).unwrap();
        log.seek(SeekFrom::Start(since.get(&path).copied().unwrap_or(0)))
            .unwrap();
        let lines = BufReader::new(log)
            .lines()
            .map(Result::unwrap)
            .filter(|line| line.contains(&quoted));
        // A line that does not parse is one that is still being written.
        events.extend(
            lines
                .filter_map(|line| serde_json::from_str::<Value>(&line).ok())
                .map(|event| {
                    let text = |pointer| {
                        event
                            .pointer(pointer)
                            .and_then(Value::as_str)
                            .unwrap_or_default()
                            .to_owned()
                    };
                    let (resource, subresource) =
                        (text("/objectRef/resource"), text("/objectRef/subresource"));
                    AuditEvent {
                        verb: text("/verb"),
                        uri: text("/requestURI"),
                        resource,
                        subresource,
                    }
                }),
        );
    }
    events
}
