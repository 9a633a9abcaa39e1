//! A cluster in memory: one webhook with two replicas that works, until a test changes it.

mod asking;
mod replies;

use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use base64::Engine as _;
use futures::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
pub use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

pub use self::asking::*;
pub use self::replies::*;
use crate::client::decode::Decoder;
use crate::engine::driver::Io;
use crate::engine::probe::run_round;
use crate::k8s::Sink;
use crate::k8s::objects::{GroupList, ResourceList};
pub use crate::k8s::observation::*;
use crate::k8s::request::AdmissionRequest;
pub use crate::k8s::snapshot::{ApiError, Server, Watched};
use crate::k8s::snapshot::{LabelsByName, Object, Query, Update};
pub use crate::k8s::webhook::Kind;
pub use crate::readiness::evidence::Get;
use crate::readiness::evidence::{Probe, Round};
pub use crate::readiness::options::{Expect, Options};
pub use crate::readiness::report::{Proof, Report};
use crate::readiness::resolve::Review;

pub const VWC: Watched = Watched::Registrations(Kind::Validating);
pub const MWC: Watched = Watched::Registrations(Kind::Mutating);
pub const CRD: Watched = Watched::Registrations(Kind::Conversion);
/// How long each probe takes.
pub const LATENCY: Duration = Duration::from_millis(10);

pub static BUNDLE: LazyLock<String> = LazyLock::new(|| {
    b64(&rcgen::generate_simple_self_signed(["ca".to_owned()])
        .unwrap()
        .cert
        .pem())
});

pub fn b64(text: &str) -> String {
    base64::engine::general_purpose::STANDARD.encode(text)
}

pub fn merged(mut value: Value, changes: Value) -> Value {
    json_patch::merge(&mut value, &changes);
    value
}

/// A fail-closed entry on ConfigMaps, named `SERVICE.example.com`.
pub fn entry(service: &str, changes: Value) -> Value {
    let client = json!({"service": {"namespace": "ns", "name": service, "path": "/admit"}, "caBundle": *BUNDLE});
    let entry = json!({"name": format!("{service}.example.com"), "clientConfig": client,
        "rules": [rule("", "configmaps")], "admissionReviewVersions": ["v1"]});
    merged(entry, changes)
}

pub fn rule(group: &str, resource: &str) -> Value {
    json!({"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource], "operations": ["CREATE"]})
}

/// The changes that make an entry cover these operations on ConfigMaps.
pub fn on(operations: &[&str]) -> Value {
    json!({"rules": [merged(rule("", "configmaps"), json!({"operations": operations}))]})
}

type ReadErrors = Box<dyn Fn(&Query) -> Option<ApiError> + Send>;
type Answers<A, B, T> = Box<dyn Fn(&A, B) -> T + Send>;

pub struct State {
    objects: Vec<(Watched, Value)>,
    version: u64,
    watchers: Vec<(Query, Sink<Update>)>,
    /// While this is `Some`, watch events queue up in it.
    held_back: Option<Vec<(Watched, String)>>,
    pub read_error: ReadErrors,
    /// By review and replica.
    pub direct: Answers<Review, usize, Direct>,
    pub call: Answers<AdmissionRequest, Server, Reply>,
    pub counters: Result<Counters, ApiError>,
    pub get: Answers<Get, Server, Reply>,
    pub latency: Duration,
    /// How many API servers hold an identity lease.
    pub leases: usize,
    /// The objects of any other resource.
    pub stored: LabelsByName,
    /// Each probe that began, and when.
    pub probes: Vec<(Probe, Instant)>,
    /// Each feed holds a clone.
    pub feeds: Arc<()>,
}

#[derive(Clone)]
pub struct World(Arc<Mutex<State>>);

impl World {
    pub fn new() -> Self {
        let world = Self(Arc::new(Mutex::new(State {
            objects: Vec::new(),
            version: 1,
            watchers: Vec::new(),
            held_back: None,
            read_error: Box::new(|_| None),
            direct: Box::new(|_, _| allowed()),
            call: Box::new(|request, _| admitted(request.object())),
            counters: Err(ApiError::Forbidden("gate".into())),
            get: Box::new(|_, _| {
                Ok(Response {
                    code: 400,
                    audited: true,
                    ..Response::default()
                })
            }),
            latency: LATENCY,
            leases: 1,
            stored: LabelsByName::default(),
            probes: Vec::new(),
            feeds: Arc::default(),
        })));
        world.put(
            Watched::Namespaces,
            "ns",
            json!({"metadata": {"labels": {"kubernetes.io/metadata.name": "ns"}}}),
        );
        world.api_servers(&["192.0.2.101"]);
        world.backend("a").webhook(json!({}));
        world
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Creates an object, or applies a merge patch to it. Returns its resourceVersion.
    pub fn put(&self, what: Watched, name: &str, changes: Value) -> u64 {
        let mut state = self.state();
        state.version += 1;
        let namespace = if matches!(what, Watched::Registrations(_) | Watched::Namespaces) {
            ""
        } else {
            "ns"
        };
        let created = Timestamp::now() - SignedDuration::from_mins(150);
        let new = json!({"metadata": {"name": name, "namespace": namespace, "uid": name, "creationTimestamp": created}});
        let mut object = merged(state.take(what, name).unwrap_or(new), changes);
        object["metadata"]["resourceVersion"] = json!(state.version.to_string());
        object["metadata"]["generation"] =
            json!(object["metadata"]["generation"].as_i64().unwrap_or(0) + 1);
        state.send(what, event("MODIFIED", &object));
        state.objects.push((what, object));
        state.version
    }

    pub fn delete(&self, what: Watched, name: &str) -> &Self {
        let mut state = self.state();
        let object = state.take(what, name).unwrap();
        state.send(what, event("DELETED", &object));
        self
    }

    /// A Service with two ready endpoints.
    pub fn backend(&self, name: &str) -> &Self {
        self.put(Watched::Services, name, json!({"spec": {"clusterIP": "10.96.0.9", "selector": {"app": name}, "ports": [{"port": 443}]}}));
        self.endpoints(name, 2)
    }

    pub fn endpoints(&self, service: &str, ready: usize) -> &Self {
        let endpoint = |n| json!({"addresses": [format!("192.0.2.{n}")], "targetRef": {"kind": "Pod", "name": format!("{service}-{n}")}});
        let slice = json!({"metadata": {"labels": {"kubernetes.io/service-name": service}},
            "ports": [{"name": "", "port": 8443}], "endpoints": (0..ready).map(endpoint).collect::<Vec<_>>()});
        self.put(Watched::EndpointSlices, service, slice);
        self
    }

    /// A pod of the Deployment `a`.
    pub fn pod(&self, name: &str, changes: Value) -> &Self {
        let owner = json!({"kind": "ReplicaSet", "name": "a-1", "controller": true});
        let metadata =
            json!({"labels": {"app": "a", "pod-template-hash": "1"}, "ownerReferences": [owner]});
        let status =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        self.put(
            Watched::Pods,
            name,
            merged(json!({"metadata": metadata, "status": status}), changes),
        );
        self
    }

    pub fn deployment(&self, name: &str, changes: Value) -> &Self {
        let deployment = json!({"spec": {"template": {"metadata": {"labels": {"app": name}}}}, "status": {"observedGeneration": 9}});
        self.put(Watched::Deployments, name, merged(deployment, changes));
        self
    }

    pub fn api_servers(&self, addresses: &[&str]) -> &Self {
        let endpoints: Vec<Value> = addresses
            .iter()
            .map(|address| json!({"addresses": [address]}))
            .collect();
        let metadata =
            json!({"namespace": "default", "labels": {"kubernetes.io/service-name": "kubernetes"}});
        self.put(
            Watched::EndpointSlices,
            "kubernetes",
            json!({"metadata": metadata, "ports": [{"port": 6443}], "endpoints": endpoints}),
        );
        self
    }

    /// Makes `vwc/a` hold the one entry, with these changes.
    pub fn webhook(&self, changes: Value) -> &Self {
        self.put(VWC, "a", json!({"webhooks": [entry("a", changes)]}));
        self
    }

    pub fn replicas(&self, direct: impl Fn(usize) -> Direct + Send + 'static) -> &Self {
        self.state().direct = Box::new(move |_, replica| direct(replica));
        self
    }

    pub fn calls(&self, reply: Reply) -> &Self {
        self.state().call = Box::new(move |_, _| reply.clone());
        self
    }

    /// The Service proxy gets this, over HTTPS and HTTP alike.
    pub fn proxy(&self, reply: Reply) -> &Self {
        self.state().get = Box::new(move |get, _| {
            if *get == Get::Version {
                Ok(Response::default())
            } else {
                reply.clone()
            }
        });
        self
    }

    pub fn hold_back_events(&self) {
        self.state().held_back.get_or_insert_default();
    }

    pub fn release_events(&self) {
        let mut state = self.state();
        for (what, line) in state.held_back.take().unwrap_or_default() {
            state.send(what, line);
        }
    }
}

fn event(kind: &str, object: &Value) -> String {
    json!({"type": kind, "object": object}).to_string()
}

/// What a query's watch makes of an event, if it is for that watch.
fn delivered(query: &Query, kind: Watched, line: &str) -> Option<Update> {
    let Query::Watch {
        what,
        namespace,
        filter,
    } = query
    else {
        return None;
    };
    let update = (*what == kind).then(|| Decoder::new(kind).event(line).unwrap().update)??;
    let (Update::Applied(object) | Update::Deleted(object)) = &update else {
        return None;
    };
    let metadata = object.metadata()?;
    (namespace
        .as_ref()
        .is_none_or(|namespace| *namespace == metadata.namespace)
        && filter.admits(metadata))
    .then_some(update)
}

impl State {
    fn take(&mut self, what: Watched, name: &str) -> Option<Value> {
        let index = self
            .objects
            .iter()
            .position(|(kind, object)| *kind == what && object["metadata"]["name"] == name)?;
        Some(self.objects.remove(index).1)
    }

    fn send(&mut self, what: Watched, line: String) {
        match &mut self.held_back {
            Some(events) => events.push((what, line)),
            None => self
                .watchers
                .iter()
                .for_each(|(query, sink)| delivered(query, what, &line).into_iter().for_each(sink)),
        }
    }

    fn list(&self, query: &Query) -> Option<Vec<Object>> {
        let mut crds = self
            .objects
            .iter()
            .filter(|(what, _)| *what == CRD)
            .map(|(_, crd)| crd);
        Some(match query {
            Query::Watch { .. } => {
                let updates = self
                    .objects
                    .iter()
                    .filter_map(|(what, object)| delivered(query, *what, &event("ADDED", object)));
                updates
                    .filter_map(|update| {
                        if let Update::Applied(object) = update {
                            Some(object)
                        } else {
                            None
                        }
                    })
                    .collect()
            }
            Query::Groups | Query::Server(_) => vec![GroupList::default().into()],
            Query::Labels(path) if path.contains("/leases") => vec![
                LabelsByName(
                    (0..self.leases)
                        .map(|n| (n.to_string(), Default::default()))
                        .collect(),
                )
                .into(),
            ],
            Query::Labels(_) => vec![self.stored.clone().into()],
            Query::Resources(..) => vec![ResourceList::default().into()],
            Query::Samples(name) => {
                let crd = crds.find(|crd| crd["metadata"]["name"] == *name)?;
                vec![
                    crate::k8s::sample::schema::samples(crd.to_string().as_bytes())
                        .unwrap()
                        .into(),
                ]
            }
        })
    }

    fn observe(&mut self, probe: &Probe) -> (Observation, Duration) {
        self.probes.push((probe.clone(), Instant::now()));
        let took = |reply: &Reply, limit| {
            if *reply == Err(ApiError::TimedOut) {
                Duration::from_secs(limit)
            } else {
                self.latency
            }
        };
        match probe {
            Probe::Direct { replica, review } => (
                Observation::Direct((self.direct)(review, *replica)),
                self.latency,
            ),
            Probe::Call {
                request,
                counted,
                via,
                proved,
                ..
            } => {
                let reply = (self.call)(request, *via);
                let (took, moved) = (took(&reply, 40), counted.then(|| self.counters.clone()));
                let advertised =
                    (*counted && *via == Server::Any).then(|| "192.0.2.101".to_owned());
                let moved = moved.filter(|_| proved.is_empty());
                (
                    Observation::Call(Call {
                        reply,
                        took,
                        moved,
                        advertised,
                    }),
                    took,
                )
            }
            Probe::Scrape(_) => {
                // Each dry run so far has moved them.
                let is_call = |sent: &&(Probe, _)| matches!(sent.0, Probe::Call { .. });
                let calls = self.probes.iter().filter(is_call).count() as u64;
                let scrape = self.counters.clone().map(|mut counters| {
                    counters
                        .values_mut()
                        .for_each(|count| count.answered *= calls);
                    Scrape {
                        counters,
                        ..Scrape::default()
                    }
                });
                (Observation::Scrape(scrape), self.latency)
            }
            Probe::Get(get, via) => {
                let reply = (self.get)(get, *via);
                let took = took(&reply, 10);
                (Observation::Get(reply), took)
            }
        }
    }
}

impl Io for World {
    fn watch(&self, query: Query, updates: Sink<Update>) -> BoxFuture<'static, ()> {
        let mut state = self.state();
        updates(match ((state.read_error)(&query), state.list(&query)) {
            (Some(error), _) => Update::Failed(error),
            (None, None) => Update::Failed(ApiError::NotFound),
            (None, Some(objects)) => Update::Listed {
                objects,
                resource_version: state.version.to_string(),
                date: Some(Timestamp::now()),
            },
        });
        state.watchers.push((query, updates));
        let alive = state.feeds.clone();
        Box::pin(async move {
            let _alive = alive;
            std::future::pending().await
        })
    }

    fn probe(
        &self,
        round: Round,
        observations: Sink<Observed<Observation>>,
    ) -> BoxFuture<'static, ()> {
        let world = self.clone();
        let observe = move |probe, _: Option<()>| {
            let started = Instant::now().into_std();
            let (seen, took) = world.state().observe(&probe);
            async move {
                sleep(took).await;
                let finished = Instant::now().into_std();
                (
                    Observed {
                        seen,
                        started,
                        finished,
                    },
                    None,
                )
            }
        };
        Box::pin(async move { run_round(&round, observe, observations).await })
    }
}
