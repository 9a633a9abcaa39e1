//! The ways to wait. All but the gate are re-enacted here: they are not those projects' binaries.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::lab::{Account, Api, Rig, Running, Truth, may};
use crate::measure::{Cost, cost};

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    /// The floor: a request every 5 ms that only the webhook's own answer satisfies.
    Floor,
    /// As an administrator.
    Gate,
    /// With the permissions that the chart, `job` and `rbac` grant.
    DefaultGate,
    /// A server-side dry run of a valid, hand-written object, this many milliseconds apart.
    DryRun(u64),
    /// `kubectl wait` for an address in the Service's Endpoints.
    Endpoints,
    /// The same, and then curl with retries, trusting the CA that the pods have.
    Curl,
}

pub struct Outcome {
    pub opened: Option<Instant>,
    pub requests: usize,
    /// Of the processes that it ran, if any.
    pub costs: Vec<Cost>,
}

/// One method, made ready for one install, so that the install can go on while it waits.
pub struct Waiter {
    method: Method,
    account: Account,
    api: Api,
    truth: Truth,
    commands: Vec<Command>,
    limit: Duration,
}

impl Method {
    pub const ALL: [Self; 7] = [
        Self::Floor,
        Self::Gate,
        Self::DefaultGate,
        Self::DryRun(250),
        Self::DryRun(5000),
        Self::Endpoints,
        Self::Curl,
    ];

    pub fn name(self) -> String {
        match self {
            Self::Floor => "floor: a request every 5 ms".into(),
            Self::Gate => "webhook-await".into(),
            Self::DefaultGate => "webhook-await, generated RBAC".into(),
            Self::DryRun(millis @ ..1000) => format!("dry run every {millis} ms"),
            Self::DryRun(millis) => format!("dry run every {} s", millis / 1000),
            Self::Endpoints => "kubectl wait on endpoints".into(),
            Self::Curl => "endpoints, then curl".into(),
        }
    }

    pub fn prepare(self, rig: &Rig, limit: Duration) -> Waiter {
        let account = match self {
            Self::DefaultGate => with_default_permissions(rig),
            _ => rig.account(&[may("*", "*", "*"), crate::lab::may_read_metrics()]),
        };
        let seconds = limit.as_secs().to_string();
        let mut kubectl = Command::new("kubectl");
        kubectl.env("KUBECONFIG", &account.kubeconfig).args([
            "wait",
            "-n",
            &rig.name,
            "endpoints/webhook",
        ]);
        kubectl.args([
            "--for=jsonpath={.subsets[0].addresses[0].ip}",
            &format!("--timeout={seconds}s"),
        ]);
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--retry",
            "999",
            "--retry-connrefused",
            "--retry-delay",
            "1",
            "--retry-max-time",
            &seconds,
        ]);
        curl.args([
            "--max-time",
            "2",
            "--cacert",
            &rig.file("ca.pem", &rig.ca.pem),
        ]);
        // With no kube-proxy, it dials the first pod in the Service's name.
        curl.args([
            "--connect-to",
            &format!("::{}:{}", rig.ipv4(0), crate::lab::POD_PORT),
            &format!("https://{}/admit", rig.host),
        ]);
        let commands = match self {
            Self::Gate | Self::DefaultGate => vec![
                rig.wait()
                    .account(&account)
                    .args(&["--timeout", &format!("{seconds}s")])
                    .command(),
            ],
            Self::Endpoints => vec![kubectl],
            Self::Curl => vec![kubectl, curl],
            Self::Floor | Self::DryRun(_) => Vec::new(),
        };
        Waiter {
            method: self,
            api: rig.api.with_token(&account.token),
            account,
            truth: rig.truth.clone(),
            commands,
            limit,
        }
    }
}

/// An account with what `rbac` prints for dry runs of ConfigMaps, which is what the chart grants.
fn with_default_permissions(rig: &Rig) -> Account {
    let account = rig.account(&[]);
    let flags = [
        "rbac",
        "--service-account",
        &account.name,
        "--probe-resource=configmaps",
    ];
    let roles = rig.gate(&flags).args(&rig.targets).run();
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["apply", "--server-side", "-f", "-"]);
    let input = roles.assert_exit(0).stdout.clone().into();
    Running::start(kubectl, input).finish().assert_exit(0);
    account
}

impl Waiter {
    /// `phase`, from 0 to 1, is how far into its period a poll begins: that has nothing to do with the install.
    pub fn wait(&self, phase: f64) -> Outcome {
        let mut costs = Vec::new();
        let opened = match self.method {
            Method::Floor => self.poll(Duration::from_millis(5), phase, true),
            Method::DryRun(millis) => self.poll(Duration::from_millis(millis), phase, false),
            _ => {
                let passed = self.commands.iter().all(|command| {
                    costs.push(cost(command));
                    costs.last().is_some_and(|cost| cost.code == Some(0))
                });
                costs.last().map(|cost| cost.ended).filter(|_| passed)
            }
        };
        Outcome {
            opened,
            requests: 0,
            costs,
        }
    }

    /// Reads the audit log, so it is kept out of the race.
    pub fn counted(&self, outcome: Outcome) -> Outcome {
        Outcome {
            requests: self.account.requests().len(),
            ..outcome
        }
    }

    fn poll(&self, period: Duration, phase: f64, needs_answer: bool) -> Option<Instant> {
        let started = Instant::now();
        sleep(period.mul_f64(phase));
        while started.elapsed() < self.limit {
            let response = self.api.send(
                self.truth.method,
                &self.truth.path,
                self.truth.body.as_ref(),
            );
            let answered = response
                .warnings
                .iter()
                .any(|warning| warning.contains("answered"));
            if response.text.contains("denied the request")
                || (response.ok() && (answered || !needs_answer))
            {
                return Some(Instant::now());
            }
            sleep(period);
        }
        None
    }
}
