//! Keeps the answer to one query current, through every error, until it is dropped.
//!
//! kube's watcher is not used: it holds each page of a list whole, which for CRDs is many megabytes.

use std::io::{self, BufReader, Cursor};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::Sender;
use tokio::time::sleep;

use super::error::decode_error;
use super::reader::{Harmless, Input, Reader};
use crate::model::objects::*;
use crate::model::snapshot::{ApiError, Filter, Object, Query, Update, Watched};
use crate::model::subject::api_path;
use crate::model::text::{quoted, url_encoded};
use crate::model::webhook::Kind;
use crate::pace::Schedule;
use crate::sample::schema::Definition;

const AFTER_ERROR: Schedule = Schedule::new(100, 1.5, 3000);
/// RBAC that arrives late does so within seconds. After that the permission is probably just not granted.
const AFTER_FORBIDDEN: Schedule = Schedule::new(250, 1.3, 20_000);
const REFETCH: Schedule = Schedule::new(250, 1.2, 5000);
/// The API server ends a watch after this long, so a longer silence means a dead connection.
const WATCH_SECONDS: u64 = 120;
/// A watch that ends sooner than this does not work.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// An object in etcd is at most 1.5 MiB.
const LONGEST_EVENT: usize = 16 << 20;

pub struct Feed {
    pub reader: Reader,
    pub query: Query,
    /// Tells its updates from those of an earlier feed for the same query.
    pub serial: u64,
    /// Whether a fetched answer is to be fetched again.
    pub refetch: Arc<AtomicBool>,
    pub updates: Sender<(Query, u64, Update)>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
}

#[derive(Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
struct List<T> {
    #[serde(default)]
    metadata: Position,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct WatchEvent<T> {
    r#type: String,
    object: T,
}

/// What every watch event's object has, be it an error or a bookmark.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    metadata: Position,
    code: u16,
    message: String,
}

/// The parsers for one resource's lists and events.
#[derive(Clone, Copy)]
struct Decoder {
    list: fn(Input) -> io::Result<(Vec<Object>, String)>,
    event: fn(Input) -> io::Result<Object>,
}

impl Decoder {
    fn of<T: DeserializeOwned + Into<Object>>() -> Self {
        Self {
            list: |input| {
                let list: List<T> = serde_json::from_reader(input)?;
                Ok((
                    list.items.into_iter().flatten().map(Into::into).collect(),
                    list.metadata.resource_version,
                ))
            },
            event: |input| {
                Ok(serde_json::from_reader::<_, WatchEvent<T>>(input)?
                    .object
                    .into())
            },
        }
    }

    fn new(what: Watched) -> Self {
        match what {
            Watched::Registrations(Kind::Mutating | Kind::Validating) => {
                Self::of::<Configuration>()
            }
            Watched::Registrations(Kind::Conversion) => Self::of::<Crd>(),
            Watched::Registrations(Kind::ApiService) => Self::of::<ApiService>(),
            Watched::Namespaces => Self::of::<Namespace>(),
            Watched::Services => Self::of::<Service>(),
            Watched::EndpointSlices => Self::of::<EndpointSlice>(),
            Watched::Pods => Self::of::<Pod>(),
            Watched::Deployments
            | Watched::ReplicaSets
            | Watched::StatefulSets
            | Watched::DaemonSets => Self::of::<Workload>(),
            Watched::Events => Self::of::<Event>(),
            Watched::NetworkPolicies => Self::of::<NetworkPolicy>(),
        }
    }
}

impl Feed {
    pub async fn run(self) {
        match &self.query {
            Query::Watch {
                what,
                namespace,
                filter,
            } => {
                let (group, plural) = what.names();
                let scope = namespace
                    .as_ref()
                    .map(|name| format!("/namespaces/{}", url_encoded(name)))
                    .unwrap_or_default();
                let selector = match filter {
                    Filter::All => String::new(),
                    Filter::Name(name) => format!(
                        "fieldSelector={}",
                        url_encoded(&format!("metadata.name={name}"))
                    ),
                    Filter::Labels(labels) => format!("labelSelector={}", url_encoded(labels)),
                    Filter::Warnings => "fieldSelector=type%3DWarning".into(),
                };
                self.follow(
                    &format!("{}{scope}/{plural}?{selector}", api_path(group, "v1")),
                    Decoder::new(*what),
                )
                .await;
            }
            Query::Groups => {
                self.fetch("/apis", |input| {
                    Ok(serde_json::from_reader::<_, GroupList>(input)?.into())
                })
                .await
            }
            Query::Resources(group, version) => {
                self.fetch(&api_path(group, version), |input| {
                    Ok(serde_json::from_reader::<_, ResourceList>(input)?.into())
                })
                .await;
            }
            Query::Samples(crd) => {
                let path = format!(
                    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}",
                    url_encoded(crd)
                );
                self.fetch(&path, |input| {
                    Ok(serde_json::from_reader::<_, Definition>(input)?
                        .samples()
                        .into())
                })
                .await;
            }
        }
    }

    async fn tell(&self, update: Update) {
        // The gate drops the feed before it drops the receiver.
        let _ = self
            .updates
            .send((self.query.clone(), self.serial, update))
            .await;
    }

    async fn fail(&self, error: ApiError, failures: u32) {
        let schedule = if error == ApiError::Forbidden {
            AFTER_FORBIDDEN
        } else {
            AFTER_ERROR
        };
        self.tell(Update::Failed(error)).await;
        sleep(schedule.pause(failures)).await;
    }

    async fn read<T: Send + 'static>(
        &self,
        path: &str,
        parser: fn(Input) -> io::Result<T>,
    ) -> Result<(T, Option<jiff::Timestamp>), ApiError> {
        let opened = self
            .reader
            .pooled()
            .await?
            .open(Harmless::Get {
                path,
                accept: "application/json",
                gzip: true,
            })
            .await?;
        let date = opened.date;
        Ok((opened.parse(parser).await?, date))
    }

    async fn fetch(&self, path: &str, parser: fn(Input) -> io::Result<Object>) {
        for attempts in 0.. {
            match self.read(path, parser).await {
                Ok((object, date)) => self.tell(Update::Listed(vec![object], date)).await,
                Err(ApiError::NotFound) => self.tell(Update::Failed(ApiError::NotFound)).await,
                Err(error) => {
                    self.fail(error, attempts).await;
                    continue;
                }
            }
            sleep(REFETCH.pause(attempts)).await;
            while !self.refetch.load(Ordering::Relaxed) {
                sleep(REFETCH.pause(attempts.max(8))).await;
            }
        }
    }

    async fn follow(&self, path: &str, decoder: Decoder) {
        let (mut failures, mut polls) = (0u32, 0u32);
        loop {
            match self.read(path, decoder.list).await {
                Ok(((objects, position), date)) => {
                    self.tell(Update::Listed(objects, date)).await;
                    let began = Instant::now();
                    self.watch(path, decoder, position).await;
                    failures = 0;
                    if began.elapsed() < SHORTEST_WATCH {
                        // Where lists work and watches do not, as RBAC or a proxy can have it, polling does the job.
                        sleep(REFETCH.pause(polls)).await;
                        polls = polls.saturating_add(1);
                    } else {
                        self.tell(Update::Interrupted).await;
                        polls = 0;
                    }
                }
                Err(error) => {
                    self.fail(error, failures).await;
                    failures = failures.saturating_add(1);
                }
            }
        }
    }

    /// Resumes each watch that ends in good order, until one does not. The next list shows whether anything is wrong.
    async fn watch(&self, path: &str, decoder: Decoder, mut position: String) {
        loop {
            let began = Instant::now();
            if self.watch_once(path, decoder, &mut position).await.is_err()
                || began.elapsed() < SHORTEST_WATCH
            {
                return;
            }
        }
    }

    async fn watch_once(
        &self,
        path: &str,
        decoder: Decoder,
        position: &mut String,
    ) -> Result<(), ApiError> {
        let from = url_encoded(position);
        let path = format!(
            "{path}&watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={from}"
        );
        let mut stream = self
            .reader
            .pooled()
            .await?
            .open(Harmless::get(&path))
            .await?;
        let mut line = Vec::new();
        while let Some(chunk) = stream
            .chunk(Duration::from_secs(WATCH_SECONDS + 10))
            .await?
        {
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend(piece);
                if line.len() > LONGEST_EVENT {
                    return Err(decode_error("a watch event is too long"));
                }
                if piece.ends_with(b"\n") {
                    self.handle(std::mem::take(&mut line), decoder, position)
                        .await?;
                }
            }
        }
        Ok(())
    }

    async fn handle(
        &self,
        line: Vec<u8>,
        decoder: Decoder,
        position: &mut String,
    ) -> Result<(), ApiError> {
        let event: WatchEvent<Envelope> = serde_json::from_slice(&line).map_err(decode_error)?;
        let update: fn(Object) -> Update = match event.r#type.as_str() {
            "ERROR" => {
                return Err(ApiError::Status(
                    event.object.code,
                    quoted(&event.object.message),
                ));
            }
            "ADDED" | "MODIFIED" => Update::Applied,
            "DELETED" => Update::Deleted,
            _ => {
                *position = event.object.metadata.resource_version;
                return Ok(());
            }
        };
        let object =
            (decoder.event)(BufReader::new(Box::new(Cursor::new(line)))).map_err(decode_error)?;
        *position = event.object.metadata.resource_version;
        self.tell(update(object)).await;
        Ok(())
    }
}
