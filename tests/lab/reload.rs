//! Makes the API server load a test's webhook configurations again when the test has waited long.
//!
//! kube-apiserver caches each configuration's parsed webhooks. An update that races with a request can leave the old
//! ones in that cache until the next write: 4 of 10,951 such updates did on 1.34.3.

use std::cell::RefCell;
use std::io::Write;
use std::time::Duration;

use serde_json::json;

use super::api::Api;

/// Far longer than loading takes, and well within `PATIENCE`.
pub(super) const AFTER: Duration = Duration::from_secs(20);

thread_local! {
    static CONFIGURATIONS: RefCell<Vec<(Api, String)>> = RefCell::default();
}

/// Notes that the configuration at this path, if there ever is one, belongs to the test on this thread.
pub(super) fn track(api: &Api, path: String) {
    CONFIGURATIONS.with_borrow_mut(|all| all.push((api.clone(), path)));
}

/// Adds an annotation to each that was ever updated, and removes it. It does not block, as the server may be stopped.
pub(super) fn start() {
    let all = CONFIGURATIONS.with_borrow(Clone::clone);
    std::thread::spawn(move || {
        for (api, path) in all {
            if api.send("GET", &path, None).json()["metadata"]["generation"].as_u64() > Some(1) {
                // Past the test harness's capture, since this would also hide an update that the gate missed.
                let _ = writeln!(std::io::stderr(), "lab: writing {path} again");
                for value in [Some("true"), None] {
                    let patch = json!({"metadata": {"annotations": {"lab/reload": value}}});
                    api.send("PATCH", &path, Some(&patch));
                }
            }
        }
    });
}
