//! The way to the API server: every hold counts against one clock, and a lost connection is ridden out.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{Method, Response, StatusCode};
use kube::client::Body;
use tokio::time::{Instant, sleep};

use super::request::describe;
use super::summary::Log;
use crate::client::writer::{Call, Reply};
use crate::deploy::clock::Clock;
use crate::deploy::cluster::Cluster;
use crate::deploy::events::{Blocker, Note, Notes};
use crate::deploy::send::{
    TO_LOAD_RBAC, Transport, Turn, WriteRequest, WriteResult, explain, refusal, send,
};
use crate::deploy::wire;
use crate::k8s::admission::refusal::Refusal;
use crate::k8s::request::Manifest;
use crate::k8s::snapshot::ApiError;
use crate::readiness::timing::AFTER_FAILED_WRITE;

/// Why the command gets no answer of the API server's own.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("gave up holding {what}: {cause}")]
    GaveUp { what: String, cause: String },
    #[error("{what} may or may not be stored: {cause}")]
    InDoubt { what: String, cause: String },
    #[error("{object} is refused: {why}")]
    Refused { object: String, why: String },
    #[error(
        "{webhook} cannot work until the hook {hook} has run, and Helm runs that only once the \
         webhook has admitted {object}; install without that object first, then upgrade with it"
    )]
    AwaitsALaterHook {
        webhook: String,
        hook: String,
        object: String,
    },
    #[error("{0}")]
    Unreachable(ApiError),
    #[error("cannot read standard input: {0}")]
    StandardInput(String),
}

impl Failure {
    pub fn gave_up(what: &str, blocker: Option<&Blocker>) -> Self {
        let cause = blocker.map(Blocker::summary);
        Self::GaveUp {
            what: what.into(),
            cause: cause.unwrap_or("the time for holding writes was over".into()),
        }
    }
}

pub struct Upstream {
    pub cluster: Cluster,
    pub clock: Clock,
    pub log: Log,
    /// Whether every request is sent once, as it comes.
    pub observes: bool,
    /// The webhook configurations, Services and workloads that a client other than Helm has stored.
    pub installed: RefCell<BTreeMap<String, Manifest>>,
    /// A cluster that has never answered is not waited for, since the kubeconfig may be wrong.
    has_answered: Cell<bool>,
}

impl Upstream {
    pub fn new(cluster: Cluster, clock: Clock, log: Log, observes: bool) -> Self {
        Self {
            cluster,
            clock,
            log,
            observes,
            installed: RefCell::default(),
            has_answered: Cell::new(false),
        }
    }

    /// Awaits something that tells the log of its causes under the name `what`.
    pub async fn hold<T>(&self, what: &str, wait: impl Future<Output = T>) -> Result<T, Failure> {
        let Some(done) = self.clock.within(wait).await else {
            let summary = self.log.summary.borrow();
            return Err(Failure::gave_up(what, summary.blockers.get(what)));
        };
        self.log.released(what);
        Ok(done)
    }

    /// Sends a request that changes nothing, and reads all of the answer.
    pub async fn read(&self, call: &Call) -> Result<Reply, Failure> {
        let writer = &self.cluster.writer;
        self.reconnecting(call, || writer.exchange(call)).await
    }

    /// A read, a watch, or a connection such as `kubectl exec`.
    pub async fn stream(&self, call: &Call) -> Result<Response<Body>, Failure> {
        let writer = &self.cluster.writer;
        self.reconnecting(call, || writer.stream(call.clone()))
            .await
    }

    async fn reconnecting<B, F>(
        &self,
        call: &Call,
        attempt: impl Fn() -> F,
    ) -> Result<Response<B>, Failure>
    where
        F: Future<Output = Result<Response<B>, ApiError>>,
    {
        const WHAT: &str = "the command's reads";
        let may_repeat = call.method() == Method::GET && !self.observes;
        let (mut tries, mut lost_at) = (0_u32, None::<Instant>);
        loop {
            let answer = attempt().await.map_err(Failure::Unreachable);
            let is_starting = lost_at.is_some_and(|at| at.elapsed() < TO_LOAD_RBAC);
            match &answer {
                Ok(response) if response.status() == StatusCode::FORBIDDEN && is_starting => {}
                Ok(_) => {
                    self.has_answered.set(true);
                    self.log.released(WHAT);
                    return answer;
                }
                Err(Failure::Unreachable(error @ ApiError::Connect(_)))
                    if may_repeat && self.has_answered.get() =>
                {
                    lost_at = Some(Instant::now());
                    (self.log).note(WHAT, Note::Held(Blocker::Other(error.to_string())));
                }
                Err(_) => return answer,
            }
            let pause = sleep(AFTER_FAILED_WRITE.pause(tries));
            if self.clock.within(pause).await.is_none() {
                return answer;
            }
            tries = tries.saturating_add(1);
        }
    }

    /// Holds a write that no plan orders, and returns the API server's last word on it.
    pub async fn write(
        &self,
        call: &Call,
        request: &WriteRequest,
        turn: Turn,
    ) -> Result<Reply, Failure> {
        let what = describe(request);
        if self.observes {
            let reply = self.cluster.writer.exchange(call).await;
            let reply = reply.map_err(Failure::Unreachable)?;
            if !reply.status().is_success() && matches!(refusal(&reply), Refusal::CallFailed(_)) {
                let delays = &mut self.log.summary.borrow_mut().delays;
                delays.insert(what, explain(request, &reply));
            }
            return Ok(reply);
        }
        let notes = |note| self.log.note(&what, note);
        match self.send(call, request, turn, &notes).await {
            WriteResult::Stored(reply) | WriteResult::Rejected(reply) => {
                self.log.released(&what);
                if reply.status().is_success() && !request.is_dry_run && !is_from_helm(call) {
                    self.note_stored(request);
                }
                Ok(reply)
            }
            WriteResult::NotStored(blocker) => Err(Failure::gave_up(&what, Some(&blocker))),
            WriteResult::Unknown(blocker) => {
                let cause = blocker.summary();
                Err(Failure::InDoubt { what, cause })
            }
        }
    }

    /// After a patch or a delete, what the object is like is no longer known.
    fn note_stored(&self, request: &WriteRequest) {
        let (resource, mut installed) = (&request.resource, self.installed.borrow_mut());
        let is_of_a_webhook = matches!(&*resource.group, "apps" | "admissionregistration.k8s.io")
            || resource.plural == "services";
        let key = format!(
            "{}/{:?}/{}",
            resource.plural, request.namespace, request.name
        );
        match request.object.clone().filter(|_| is_of_a_webhook) {
            Some(object) => installed.insert(key, object),
            None => installed.remove(&key),
        };
    }

    /// As `send`. A create of Helm's that was repeated, and found its own first try stored, is a success.
    pub async fn send(
        &self,
        call: &Call,
        request: &WriteRequest,
        turn: Turn,
        notes: Notes<'_>,
    ) -> WriteResult {
        let is_in_doubt = Cell::new(false);
        let notes = |note| {
            if let Note::InDoubt(doubt) = note {
                is_in_doubt.set(doubt);
            }
            notes(note);
        };
        let result = send(&self.cluster, call, request, turn, &self.clock, &notes).await;
        if let WriteResult::Rejected(reply) = &result
            && (call.method(), reply.status()) == (&Method::POST, StatusCode::CONFLICT)
            && is_in_doubt.get()
            && let Some(mut stored) = self.stored_copy(call, request).await
        {
            self.cluster.wrote(request.written(&stored));
            *stored.status_mut() = StatusCode::CREATED;
            return WriteResult::Stored(stored);
        }
        result
    }

    /// Helm creates only what it has found absent. Another Helm's record of the same revision has other content.
    async fn stored_copy(&self, create: &Call, request: &WriteRequest) -> Option<Reply> {
        is_from_helm(create).then_some(())?;
        let stored = self.read_object(create, request).await?;
        let is_secret = request.resource.plural == "secrets";
        let record = |body| wire::data(body, "release", is_secret);
        (record(stored.body()) == record(create.body())).then_some(stored)
    }

    /// The object that a write is of, read with the write's own headers.
    pub async fn read_object(&self, write: &Call, request: &WriteRequest) -> Option<Reply> {
        let path = (request.resource).object_path(request.namespace.as_deref(), &request.name);
        let mut call = Call::default();
        (*call.uri_mut(), *call.headers_mut()) = (path.parse().ok()?, write.headers().clone());
        call.headers_mut().remove(CONTENT_TYPE);
        let reply = self.read(&call).await.ok()?;
        reply.status().is_success().then_some(reply)
    }
}

fn is_from_helm(call: &Call) -> bool {
    let agent = call.headers().get(USER_AGENT);
    agent.is_some_and(|agent| agent.as_bytes().starts_with(b"Helm/"))
}
