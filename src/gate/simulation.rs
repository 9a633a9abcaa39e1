//! Drives the gate's state through made-up histories, in which probes return late and out of order.

use std::time::{Duration, Instant};

use base64::Engine;
use jiff::Timestamp;
use proptest::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::state::State;
use crate::evidence::Ticket;
use crate::fuzzing::tests::seeded;
use crate::judge::Job;
use crate::model::objects::*;
use crate::model::observation::{Answer, Call, Direct, Link, Observation, Response};
use crate::model::options::{Location, Options};
use crate::model::snapshot::{ApiError, Object, Query, Update, Watched};
use crate::model::target::Target;
use crate::model::webhook::Kind;
use crate::schedule::FRESH;

#[derive(Clone, Debug)]
enum Action {
    /// Each of these has an event. Two in a row restore the state, with no step between them.
    Path {
        twice: bool,
    },
    Endpoints {
        twice: bool,
    },
    /// These have none.
    Replica(usize),
    Firewall,
    LoseTheWatch,
    Relist,
    Return(usize),
    Pass(u64),
}

#[derive(Default)]
struct World {
    /// Counts the changes that had an event.
    epoch: usize,
    path: bool,
    replicas: usize,
    down: [bool; 2],
    firewall: bool,
    watch_lost: bool,
    bundle: String,
}

/// A probe, with what it will report: the world as it was when the probe began.
struct Flight {
    ticket: Ticket,
    replica: Option<usize>,
    passes: usize,
    epoch: usize,
    observation: Observation,
}

fn object<T: DeserializeOwned + Into<Object>>(value: Value) -> Vec<Object> {
    vec![serde_json::from_value::<T>(value).unwrap().into()]
}

impl World {
    fn list(&self, query: &Query) -> Vec<Object> {
        let Query::Watch { what, .. } = query else {
            return Vec::new();
        };
        let metadata = json!({"name": "hook"});
        match what {
            Watched::Registrations(Kind::Validating) => {
                let service =
                    json!({"namespace": "ns", "name": "hook", "path": format!("/{}", self.path)});
                let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]});
                let webhook = json!({"name": "a.b.c", "clientConfig": {"service": service, "caBundle": self.bundle}, "rules": [rule], "admissionReviewVersions": ["v1"]});
                object::<Configuration>(json!({"metadata": metadata, "webhooks": [webhook]}))
            }
            Watched::Namespaces => object::<Namespace>(json!({"metadata": {"name": "ns"}})),
            Watched::Services => {
                object::<Service>(json!({"metadata": metadata, "spec": {"ports": [{"port": 443}]}}))
            }
            Watched::EndpointSlices => {
                let endpoints: Vec<Value> = (0..self.replicas)
                    .map(|n| json!({"addresses": [format!("192.0.2.{n}")]}))
                    .collect();
                object::<EndpointSlice>(
                    json!({"metadata": metadata, "ports": [{"name": "", "port": 8443}], "endpoints": endpoints}),
                )
            }
            _ => Vec::new(),
        }
    }

    fn observe(&self, job: &Job) -> (Option<usize>, usize, Observation) {
        match job {
            Job::Direct { replica, .. } if self.down[*replica] => (
                Some(*replica),
                0,
                Observation::Direct(Direct::Failed(Link::NotTls(String::new()))),
            ),
            Job::Direct { replica, .. } => (
                Some(*replica),
                1,
                Observation::Direct(Direct::Verified {
                    expires: None,
                    answer: Some(Ok(Answer::Allowed)),
                }),
            ),
            Job::Call { asks, .. } => {
                let message =
                    r#"failed calling webhook "a.b.c": Post "https://hook.ns.svc:443/": context deadline exceeded"#
                        .into();
                let response = match self.firewall {
                    true => Response {
                        code: 500,
                        status: Some(Status {
                            message,
                            ..Status::default()
                        }),
                        ..Response::default()
                    },
                    false => Response {
                        code: 201,
                        ..Response::default()
                    },
                };
                let call = Call {
                    reply: Ok(response),
                    took: Duration::ZERO,
                    moved: None,
                };
                (
                    None,
                    if self.firewall { 0 } else { *asks },
                    Observation::Calls(vec![call; *asks]),
                )
            }
            _ => (
                None,
                usize::MAX,
                Observation::Gets(vec![Ok(Response::default())]),
            ),
        }
    }
}

/// Plays a history, and then lets the world heal. The gate must open in the end, and only on current evidence.
fn play(actions: &[Action], bundle: &str) {
    let options = Options {
        targets: vec![Target::Named(Kind::Validating, "hook".into())],
        ..Options::default()
    };
    let location = Location {
        server: String::new(),
        namespace: "ns".into(),
        in_pod: true,
        pod: None,
    };
    let mut state = State::new(&options, &location);
    let mut world = World {
        replicas: 2,
        bundle: bundle.into(),
        ..World::default()
    };
    let (mut now, mut flights, mut listed) = (Instant::now(), Vec::<Flight>::new(), Vec::new());
    let mut returned: Vec<(Flight, Instant)> = Vec::new();
    let healing = [Action::Relist, Action::Pass(50), Action::Return(0)];
    for (turn, action) in actions
        .iter()
        .chain(healing.iter().cycle().take(900))
        .enumerate()
    {
        if turn == actions.len() {
            (world.down, world.firewall) = Default::default();
        }
        let watching = |state: &State<'_>, wanted: Watched| {
            state
                .reads()
                .into_keys()
                .filter(|query| matches!(query, Query::Watch { what, .. } if *what == wanted))
                .collect::<Vec<_>>()
        };
        match *action {
            Action::Path { twice } | Action::Endpoints { twice } => {
                let is_path = matches!(action, Action::Path { .. });
                for _ in 0..=usize::from(twice) {
                    (world.path, world.replicas) = if is_path {
                        (!world.path, world.replicas)
                    } else {
                        (world.path, 3 - world.replicas)
                    };
                    world.epoch += 1;
                    for query in watching(
                        &state,
                        if is_path {
                            Watched::Registrations(Kind::Validating)
                        } else {
                            Watched::EndpointSlices
                        },
                    ) {
                        state.update(
                            query.clone(),
                            Update::Applied(world.list(&query).remove(0)),
                            now,
                        );
                    }
                }
            }
            Action::Replica(replica) => world.down[replica] ^= true,
            Action::Firewall => world.firewall ^= true,
            Action::LoseTheWatch => {
                for query in watching(&state, Watched::Services) {
                    world.watch_lost = true;
                    state.update(query, Update::Failed(ApiError::TimedOut), now);
                }
            }
            Action::Relist if world.watch_lost => (world.watch_lost, listed) = (false, Vec::new()),
            Action::Return(which) if !flights.is_empty() => {
                let flight = flights.remove(which % flights.len());
                state
                    .evidence
                    .record(flight.ticket, flight.observation.clone(), now);
                returned.push((flight, now));
            }
            Action::Pass(millis) => now += Duration::from_millis(millis),
            Action::Relist | Action::Return(_) => {}
        }
        for query in state
            .reads()
            .into_keys()
            .filter(|query| !listed.contains(query))
            .collect::<Vec<_>>()
        {
            state.update(query.clone(), Update::Listed(world.list(&query), None), now);
            listed.push(query);
        }
        let step = state.step(now, Timestamp::UNIX_EPOCH);
        if step.open {
            assert!(
                !world.watch_lost,
                "it opened on a snapshot that may be outdated"
            );
            let horizon = state.ready_since.unwrap() - FRESH;
            let current = |replica| {
                returned.iter().rev().filter(move |(f, _)| {
                    f.epoch == world.epoch && f.replica == replica && f.passes != usize::MAX
                })
            };
            for replica in (0..world.replicas).map(Some).chain([None]) {
                let streak: Vec<_> = current(replica)
                    .take_while(|(flight, _)| flight.passes > 0)
                    .collect();
                let passes: usize = streak.iter().map(|(flight, _)| flight.passes).sum();
                assert!(
                    passes >= if replica.is_some() { 1 } else { 3 },
                    "{replica:?} has {passes} passes since the last change"
                );
                assert!(
                    streak[0].1 >= horizon,
                    "the last pass of {replica:?} is old"
                );
            }
            return;
        }
        // As `Tasks` ends them; but one that has just finished may be delivered all the same.
        flights
            .retain(|flight| state.evidence.awaits(flight.ticket) || flight.epoch != world.epoch);
        for launch in step.launches {
            let backend = state.resolution.backends[launch.backend].id;
            let ticket =
                state
                    .evidence
                    .start(backend, launch.job.probe(), Duration::from_millis(100), now);
            let (replica, passes, observation) = world.observe(&launch.job);
            flights.push(Flight {
                ticket,
                replica,
                passes,
                epoch: world.epoch,
                observation,
            });
        }
    }
    panic!("it never opened on a webhook that works");
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        1 => any::<bool>().prop_map(|twice| Action::Path { twice }),
        2 => any::<bool>().prop_map(|twice| Action::Endpoints { twice }),
        1 => (0..2_usize).prop_map(Action::Replica),
        1 => Just(Action::Firewall),
        1 => Just(Action::LoseTheWatch),
        2 => Just(Action::Relist),
        14 => (0..6_usize).prop_map(Action::Return),
        6 => (0..900_u64).prop_map(Action::Pass),
    ]
}

#[test]
fn no_history_opens_the_gate_on_stale_evidence() {
    let ca = rcgen::generate_simple_self_signed(["ca".to_owned()])
        .unwrap()
        .cert
        .pem();
    let bundle = base64::engine::general_purpose::STANDARD.encode(ca);
    proptest!(seeded(500), |(actions in prop::collection::vec(action(), 0..80))| play(&actions, &bundle));
}
