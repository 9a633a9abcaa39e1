//! Webhooks that work or fail on a real API server, and the real binary to try on them.
//!
//! Include it with `#[path = "../lab/mod.rs"] mod lab;` and run under `scripts/lab`. Everything blocks, panics
//! on failure and cleans up when dropped.
//!
//! ```ignore
//! let mut rig = Rig::new("stale");                       // a namespace, a CA and 254 pod addresses
//! let stale = Draft::leaf(&[&rig.host]).signed_by(&Cert::ca("old"));
//! rig.pod().pod_with(serve().cert(stale)).service();     // Pod objects, and a server behind each
//! rig.hook(json!({"timeoutSeconds": 5}));                // a merge patch over a good configuration
//! rig.check().run().assert_cause("ca-mismatch");
//!
//! let mut gate = rig.wait().spawn();
//! gate.shut_on("ca-mismatch");                           // waits for that progress line
//! rig.listen(1, serve());
//! gate.finish().assert_proof("called");
//! assert!(rig.called());                                 // the API server's own verdict
//! ```
//!
//! Tests share one cluster and run in parallel, so a webhook must catch only its own rig's requests. Use
//! [`Cluster::private`] where it cannot, or where the gate looks at every webhook. A rig that is dropped
//! asserts that its gates wrote nothing, read no Secret and sent no review without `dryRun`.

// Each test binary uses a part of this.
#![allow(dead_code, unused_imports)]

mod account;
mod api;
mod audit;
pub mod balancer;
mod cluster;
mod gate;
mod http;
mod network;
mod pki;
mod pods;
mod registration;
pub mod relay;
mod reload;
mod rig;
pub mod scenes;
pub mod seeded;
mod server;
mod watcher;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use base64::Engine;
pub use serde_json::{Value, json};

pub use self::account::*;
pub use self::api::*;
pub use self::audit::*;
pub use self::cluster::*;
pub use self::gate::*;
pub use self::http::*;
pub use self::network::*;
pub use self::pki::*;
pub use self::pods::*;
pub use self::registration::*;
pub use self::rig::*;
pub use self::server::*;
pub use self::watcher::*;

/// How long to wait for what must happen. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn lab_dir() -> PathBuf {
    std::env::var_os("LAB_DIR")
        .expect("these tests need a control plane: run them with scripts/test")
        .into()
}

/// 1, 2, 3 and so on for each `series`, among all processes in the lab.
fn unique_number(series: &'static str) -> u16 {
    static LAST: LazyLock<Mutex<HashMap<&str, u16>>> = LazyLock::new(Mutex::default);
    let folder = lab_dir().join("numbers");
    std::fs::create_dir_all(&folder).unwrap();
    let mut last = LAST.lock().unwrap();
    let last = last.entry(series).or_default();
    *last = (*last + 1..u16::MAX)
        .find(|n| std::fs::create_dir(folder.join(format!("{series}-{n}"))).is_ok())
        .unwrap();
    *last
}

/// Whether `condition` comes true in time.
pub fn within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > limit {
            return false;
        }
        std::thread::sleep(
            (start.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(100)),
        );
    }
    true
}

/// Whether `condition`, which must come true, does so within `PATIENCE`.
pub fn patiently(mut condition: impl FnMut() -> bool) -> bool {
    within(reload::AFTER, &mut condition) || {
        reload::start();
        within(PATIENCE - reload::AFTER, condition)
    }
}

#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    assert!(patiently(condition), "gave up waiting until {what}");
}

/// Maps `items` on a few threads, keeping their order.
pub fn in_parallel<T: Sync, R: Send>(
    threads: usize,
    items: &[T],
    map: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                for (index, item) in std::iter::from_fn(|| {
                    let index = next.fetch_add(1, Ordering::Relaxed);
                    items.get(index).map(|item| (index, item))
                }) {
                    let result = map(item);
                    results.lock().unwrap().push((index, result));
                }
            });
        }
    });
    let mut results = results.into_inner().unwrap();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

pub fn b64(bytes: impl AsRef<[u8]>) -> String {
    base64::engine::general_purpose::STANDARD.encode(bytes)
}

pub trait With {
    /// Applies a JSON merge patch: objects merge, null removes, and anything else replaces.
    #[must_use]
    fn with(self, changes: Value) -> Self;
}

impl With for Value {
    fn with(mut self, changes: Value) -> Self {
        json_patch::merge(&mut self, &changes);
        self
    }
}
