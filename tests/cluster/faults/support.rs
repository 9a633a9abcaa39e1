//! What the fault tests share.

use std::process::Command;
use std::time::Duration;

use crate::lab::*;

/// Long enough for a gate on a busy machine to find the cause first.
pub const DEADLINE: Duration = Duration::from_secs(10);
/// How long a gate is watched to see that it does not open.
pub const A_WHILE: Duration = Duration::from_secs(2);
/// What the gate promises.
const OVERRUN: Duration = Duration::from_secs(1);
/// The gate's clock starts in `main`, and the test's before the program is loaded.
const LOADING: Duration = Duration::from_secs(2);

pub trait Timed {
    fn until_deadline(self) -> Self;
    /// Talks to the API server at `url`, as `account`.
    fn via(self, url: &str, account: &Account) -> Self;
}

impl Timed for Gate<'_> {
    fn until_deadline(self) -> Self {
        self.args(&["--timeout", &format!("{}s", DEADLINE.as_secs())])
    }

    fn via(self, url: &str, account: &Account) -> Self {
        self.env("KUBECONFIG", kubeconfig(url, &account.token))
    }
}

pub trait OnTime {
    /// It used all of `DEADLINE`, and then ended.
    fn assert_on_time(&self) -> &Self;
}

impl OnTime for Finished {
    #[track_caller]
    fn assert_on_time(&self) -> &Self {
        let Some(seconds) = self.report["elapsedSeconds"].as_f64() else {
            panic!("no report: {self}")
        };
        let reported = Duration::from_secs_f64(seconds);
        assert!(
            (DEADLINE..=DEADLINE + OVERRUN).contains(&reported),
            "it missed its deadline: {self}"
        );
        println!(
            "overrun by the report: {:.3} s",
            (reported - DEADLINE).as_secs_f64()
        );
        assert_exit_on_time(self.elapsed);
        self
    }
}

#[track_caller]
pub fn assert_exit_on_time(elapsed: Duration) {
    println!(
        "overrun by the exit: {:.3} s",
        elapsed.saturating_sub(DEADLINE).as_secs_f64()
    );
    assert!(
        elapsed <= DEADLINE + OVERRUN + LOADING,
        "the process lived for {elapsed:?}"
    );
}

/// A rig that lacks only `set_ready(0, true)`.
pub fn unready(name: &str) -> Rig {
    let mut rig = Rig::new(name);
    rig.silent_pod(false)
        .listen(0, serve())
        .service()
        .hook(json!({}));
    rig
}

/// The gate's command line as the last arguments of another program.
pub fn wrapped(wrapper: &[&str], gate: Gate<'_>) -> Running {
    let gate = gate.command();
    let mut command = Command::new(wrapper[0]);
    command
        .args(&wrapper[1..])
        .arg(gate.get_program())
        .args(gate.get_args());
    command.env_clear().envs(
        gate.get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    Running::start(command, Vec::new())
}

pub fn within_64_mib(gate: Gate<'_>) -> Running {
    wrapped(&["prlimit", &format!("--data={}", 64 << 20)], gate)
}
