//! Weighs one backend's evidence: what it shows about each webhook, and which probes would show more.
//!
//! `plan` and `verdict` both start from this, so that they cannot disagree about what is still missing.

mod calls;
mod diagnose;
mod direct;
mod explain;
mod pods;
mod reading;
mod route;
pub mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use calls::Calls;
use direct::{Sight, Sights, Waiver};
use jiff::Timestamp;
use reading::Failure;
use route::Route;

use crate::evidence::{Evidence, Ledger, Probe};
use crate::model::Id;
use crate::model::cause::{Cause, Finding, Stage};
use crate::model::observation::Skip;
use crate::model::options::{Expect, Location, Options};
use crate::model::permission::Permission;
use crate::model::report::Proof;
use crate::model::subject::Subject;
use crate::model::webhook::{Destination, Webhook};
use crate::resolve::{Backend, Hook, Resolution, Review};

/// A call that is still open after this long is reported as blocked, though a late success still counts.
const HANG: Duration = Duration::from_secs(3);
/// After this long, other probes stop waiting for a slow one.
const PATIENCE: Duration = Duration::from_secs(1);
/// There may be several API servers, so each proof is asked for this many times, on new connections.
const ASKS: usize = 3;

#[derive(Default)]
pub struct Assessment {
    pub hooks: Vec<HookState>,
    pub wanted: Vec<Wanted>,
    /// A first answer is still out that could change a finding.
    pub provisional: bool,
    /// When the first of its certificates expires.
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct HookState {
    pub finding: Option<Finding>,
    pub proof: Proof,
    /// The last stage that direct probes passed.
    pub passed: Stage,
    /// The stage that only the API server's call vouches for.
    pub waived: Option<Stage>,
    pub hint: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub struct Wanted {
    pub job: Job,
    pub when: When,
}

#[derive(Clone)]
pub enum Job {
    Direct {
        replica: usize,
        review: Arc<Review>,
    },
    Call {
        id: Id,
        subject: Arc<Subject>,
        counted: bool,
        asks: usize,
    },
    Route {
        asks: usize,
    },
    PlainRoute,
    Pulse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Now,
    /// It has not passed. Try again after a pause, or at once if it has never run.
    Retry,
    /// The same, where only a lagging cache would explain the failure.
    RetrySoon,
    /// It came to nothing, and it is its turn again at this time.
    At(Instant),
    /// It passed, and the verdict rests on it: repeat it if it is old when the gate would open.
    Refresh,
}

impl Job {
    pub fn probe(&self) -> Probe {
        match self {
            Self::Direct { replica, review } => Probe::Direct {
                replica: *replica,
                review: review.id,
            },
            Self::Call { id, counted, .. } => Probe::Call {
                subject: *id,
                counted: *counted,
            },
            Self::Route { .. } => Probe::Route,
            Self::PlainRoute => Probe::PlainRoute,
            Self::Pulse => Probe::Pulse,
        }
    }
}

/// Everything that the assessment of one backend reads.
struct Case<'a> {
    backend: &'a Backend,
    ledger: &'a Ledger,
    all_webhooks: Option<&'a [Arc<Webhook>]>,
    options: &'a Options,
    location: &'a Location,
    /// For each subject, the backends and reviews that some replica has denied it in.
    denials: &'a BTreeMap<Id, BTreeSet<(Id, Id)>>,
    settled: bool,
    /// kube-proxy has had time to follow the endpoints.
    rerouted: bool,
    now: Instant,
}

/// What the three kinds of probe have shown.
struct Shown {
    sights: Sights,
    calls: Calls,
    route: Route,
}

/// One assessment for each backend.
pub fn assess(
    resolution: &Resolution,
    evidence: &Evidence,
    options: &Options,
    location: &Location,
    now: Instant,
) -> Vec<Assessment> {
    let denials = if options.expect == Expect::Deny {
        direct::denials(resolution, evidence)
    } else {
        BTreeMap::new()
    };
    let (all_webhooks, settled) = (resolution.all_webhooks.as_deref(), evidence.is_settled(now));
    let each = |backend: &Backend| {
        Case {
            backend,
            ledger: evidence.ledger(backend.id),
            all_webhooks,
            options,
            location,
            denials: &denials,
            rerouted: evidence.is_rerouted(&backend.destination, now),
            settled,
            now,
        }
        .assess()
    };
    resolution.backends.iter().map(each).collect()
}

impl HookState {
    fn new(passed: Stage) -> Self {
        Self {
            finding: None,
            proof: Proof::None,
            passed,
            waived: None,
            hint: None,
            warnings: Vec::new(),
        }
    }
}

impl Case<'_> {
    fn assess(&self) -> Assessment {
        let backend = self.backend;
        if backend.serving.finding.is_some() || backend.hooks.is_empty() {
            let state = HookState {
                finding: backend.serving.finding.clone(),
                ..HookState::new(Stage::Config)
            };
            return Assessment {
                hooks: vec![state; backend.hooks.len()],
                ..Assessment::default()
            };
        }
        let sights = direct::look(self);
        let mut wanted = Vec::new();
        let active = |(hook, sight): (&Hook, &Sight)| {
            hook.idle.is_none() && !matches!(sight, Sight::Fault(_))
        };
        let eligible: Vec<bool> = backend
            .hooks
            .iter()
            .zip(&sights.hooks)
            .map(active)
            .collect();
        // Dry runs land in audit logs, so they wait for the direct probes, though not for a slow one.
        let may_call =
            self.settled && eligible.contains(&true) && (sights.complete || sights.overdue);
        let calls = if may_call {
            calls::pursue(self, &sights, &eligible, &mut wanted)
        } else {
            Calls::unasked()
        };
        let route = route::follow(self, &sights, &calls, &mut wanted);
        let failing =
            calls.fault.is_some() || !calls.hook_faults.is_empty() || route.failure.is_some();
        let through_api_server = self
            .ledger
            .iter()
            .filter(|(probe, _)| matches!(probe, Probe::Call { .. } | Probe::Route));
        let failed = through_api_server
            .filter_map(|(_, record)| Some(record.last()?.finished))
            .max()
            .filter(|_| failing);
        let rechecked = sights.want(self, calls.backend, failed, &mut wanted);

        let calls_out = eligible.contains(&true) && calls.open && !route.explains_hang;
        let provisional = !sights.complete || calls_out || route.open || !rechecked;
        let shown = Shown {
            sights,
            calls,
            route,
        };
        let hooks = (0..backend.hooks.len())
            .map(|index| self.conclude(index, &shown, rechecked))
            .collect();
        Assessment {
            hooks,
            wanted,
            provisional,
            expires: shown.sights.expires,
        }
    }

    fn conclude(&self, index: usize, shown: &Shown, rechecked: bool) -> HookState {
        let Shown {
            sights,
            calls,
            route,
        } = shown;
        let (hook, sight) = (&self.backend.hooks[index], &sights.hooks[index]);
        let passed = match sight {
            Sight::Passed if !hook.reviews.is_empty() => Stage::Review,
            _ if sights.verified => Stage::Tls,
            _ => Stage::Endpoints,
        };
        let mut state = HookState {
            warnings: sights.warnings[index].clone(),
            ..HookState::new(passed)
        };
        let seen = matches!(sight, Sight::Passed);
        let by_itself = if seen { Proof::Direct } else { Proof::None };
        state.proof = match calls.backend {
            Some(_) => Proof::Called,
            None if seen && route.answered => Proof::Routed,
            None => by_itself,
        };
        let finding = match sight {
            Sight::Pending(finding) | Sight::Fault(finding) => Some(finding.clone()),
            Sight::Doubt(finding, waiver) if !(calls.waives(*waiver, index) && rechecked) => {
                Some(finding.clone())
            }
            // An active sibling's verdict covers the certificate. With none, no call will show it either.
            Sight::Unseen(skip)
                if self.is_all_idle() && !self.backend.serving.replicas.is_empty() =>
            {
                let fix = self
                    .port_forward_fix(sight)
                    .unwrap_or_else(|| "run the gate in a pod".into());
                Some(
                    Finding::new(
                        Cause::Unproven,
                        format!("its certificate is unchecked: {skip}"),
                    )
                    .fix(fix)
                    .unknown(),
                )
            }
            Sight::Passed | Sight::Unseen(_) if hook.idle.is_some() => None,
            _ => self.path_finding(index, shown, state.proof),
        };
        match (&finding, sight) {
            (Some(finding), _) if finding.cause != Cause::Unproven => state.proof = by_itself,
            (None, Sight::Doubt(doubt, _)) => {
                state.waived = Some(doubt.stage);
                state.warnings.push(format!(
                    "{}; but the API server's call went through",
                    doubt.message
                ));
            }
            (None, Sight::Unseen(skip)) if !self.backend.serving.replicas.is_empty() => {
                state
                    .warnings
                    .push(format!("not every replica was checked: {skip}"));
            }
            (None, _) if hook.idle.is_none() && state.proof < Proof::Called => {
                state.hint = Some(self.stronger(shown));
                state.warnings.extend(
                    route
                        .excused
                        .iter()
                        .map(|error| format!("the API server's Service proxy gets {error:?}")),
                );
                state.warnings.extend(
                    calls
                        .hidden
                        .iter()
                        .map(|why| format!("the API server's call to it cannot be seen: {why}")),
                );
            }
            _ => {}
        }
        HookState { finding, ..state }
    }

    /// The fifth stage, for a webhook that the direct probes have nothing against.
    fn path_finding(&self, index: usize, shown: &Shown, proof: Proof) -> Option<Finding> {
        let Shown {
            sights,
            calls,
            route,
        } = shown;
        let hanging = calls.hanging_since.map(Failure::Hanging);
        let failure = calls
            .hook_faults
            .get(&index)
            .or(calls.fault.as_ref())
            .or(route.failure.as_ref())
            .or(hanging.as_ref());
        if let Some(failure) = failure {
            return Some(explain::failure(self, failure, sights, route));
        }
        if let Some(busy) = calls.busy.as_ref().or(route.busy.as_ref()) {
            return Some(busy.clone().at(Stage::ApiServer));
        }
        if !self.settled {
            return Some(Finding::pending(
                Stage::ApiServer,
                "its configuration is less than a second old",
            ));
        }
        if calls.open || route.open {
            return Some(Finding::pending(
                Stage::ApiServer,
                "asking the API server to call it",
            ));
        }
        let (hook, sight) = (&self.backend.hooks[index], &sights.hooks[index]);
        let mut probes = hook
            .reviews
            .iter()
            .filter_map(|review| self.backend.reviews[*review].subject.as_ref());
        let unanswered = !matches!(sight, Sight::Passed)
            && probes.any(|(id, probe)| {
                self.options.expects(probe) != Expect::Answer
                    && !calls.waives(Waiver::Subject(*id), index)
            });
        if proof >= self.options.require.max(Proof::Direct) && !unanswered {
            // Only a real call goes through the ClusterIP.
            let lagging = "its endpoints have only just changed, and kube-proxy may lag";
            return (proof < Proof::Called && !self.rerouted)
                .then(|| Finding::pending(Stage::ApiServer, lagging));
        }
        let message = match sight {
            _ if unanswered => "nothing shows how it answers the probe".to_owned(),
            Sight::Unseen(skip) => {
                format!("nothing has reached it: {skip}, and the API server is not seen to call it")
            }
            _ => format!(
                "its proof is {}, and --require asks for {}",
                proof.name(),
                self.options.require.name()
            ),
        };
        let stronger = self.stronger(shown);
        let fix = self
            .port_forward_fix(sight)
            .map(|fix| format!("{fix}; or, {stronger}"))
            .unwrap_or(stronger);
        let finding = Finding::new(Cause::Unproven, message).fix(fix);
        let could_not_look =
            calls.forbidden.is_some() || route.forbidden.is_some() || proof == Proof::None;
        Some(if could_not_look {
            finding.unknown()
        } else {
            finding
        })
    }

    fn is_all_idle(&self) -> bool {
        self.backend.hooks.iter().all(|hook| hook.idle.is_some())
    }

    fn port_forward_fix(&self, sight: &Sight) -> Option<String> {
        match (sight, &self.backend.destination) {
            (Sight::Unseen(Skip::PortForwardForbidden), Destination::Service { namespace, .. }) => {
                Some(format!("add {}", Permission::port_forward(Some(namespace))))
            }
            _ => None,
        }
    }

    /// What would earn the next proof up.
    fn stronger(&self, Shown { calls, route, .. }: &Shown) -> String {
        match (&route.forbidden, &calls.forbidden, &calls.inconclusive) {
            (Some(permission), ..) if self.options.require < Proof::Called => {
                format!("for the proof routed, add {permission}")
            }
            (_, Some(permission), _) => format!("for the proof called, add {permission}"),
            (_, _, Some(why)) => {
                format!("for the proof called, give an object with --probe: {why}")
            }
            _ => {
                "the proof called is out of reach, as no harmless request matches its rules".into()
            }
        }
    }
}
