//! Keeps the answer to one query current, through every error, until it is dropped.
//!
//! kube's watcher is not used: it holds each page of a list whole, which for CRDs is many megabytes.

use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use kube::core::Request;
use kube::core::params::{ListParams, WatchParams};
use tokio::time::{Instant, sleep};

use super::decode::{self, Decoder, Event, Page};
use super::error::decode_error;
use super::reader::{Harmless, Input, METADATA, Reader};
use crate::k8s::Sink;
use crate::k8s::objects::{GroupList, ResourceList};
use crate::k8s::request::api_path;
use crate::k8s::selector::Selector;
use crate::k8s::snapshot::{ApiError, Filter, Query, Server, Update};
use crate::k8s::text::url_encoded;
use crate::readiness::timing::{AFTER_FORBIDDEN, AFTER_READ_ERROR, POLL, SUCCESSES};

/// The API server ends a watch after this long, so a longer silence means a dead connection.
const WATCH_SECONDS: u32 = 120;
/// A watch that ends sooner than this does not work.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
const JSON: &str = "application/json";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

type Parser = fn(Input) -> std::io::Result<Page>;

struct Feed {
    reader: Reader,
    server: Server,
    updates: Sink<Update>,
}

/// A query that cannot be watched ends with its first answer.
pub async fn run(reader: Reader, query: Query, updates: Sink<Update>) {
    let mut feed = Feed {
        reader,
        server: Server::Any,
        updates,
    };
    match query {
        Query::Watch {
            what,
            namespace,
            filter,
        } => {
            let (group, plural) = what.names();
            let scope = namespace.map(|name| format!("/namespaces/{}", url_encoded(&name)));
            let collection = format!(
                "{}{}/{plural}",
                api_path(group, "v1"),
                scope.unwrap_or_default()
            );
            feed.follow(&Request::new(collection), &filter, Decoder::new(what))
                .await;
        }
        Query::Groups => feed.fetch("/apis", decode::whole::<GroupList>).await,
        Query::Resources(group, version) => {
            feed.fetch(&api_path(&group, &version), decode::whole::<ResourceList>)
                .await
        }
        Query::Samples(crd) => {
            let path = format!("{CRDS}/{}", url_encoded(&crd));
            feed.fetch(&path, decode::samples).await;
        }
        Query::Labels(path) => {
            if let Err(error) = feed.list(&path, METADATA, decode::labels).await {
                (feed.updates)(Update::Failed(error));
            }
        }
        Query::Server(server) => {
            feed.server = server;
            // Unlike /version, /api is not open to an anonymous caller. Each request leaves a connection:
            // one for each call of a proof, and one for a scrape to use up.
            join_all((0..=SUCCESSES).map(|_| feed.fetch("/api", decode::whole::<GroupList>))).await;
        }
    }
}

fn selectors(filter: &Filter) -> ListParams {
    let all = ListParams::default();
    match filter {
        Filter::All => all,
        Filter::Name(name) => all.fields(&format!("metadata.name={name}")),
        Filter::Labels(labels) => all.labels(&Selector::exactly(labels).to_string()),
        Filter::Selector(selector) => all.labels(selector),
        Filter::Warnings => all.fields("type=Warning"),
    }
}

fn uri(
    request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
) -> Result<String, ApiError> {
    Ok(request.map_err(decode_error)?.uri().to_string())
}

fn retry_after(error: &ApiError) -> Duration {
    match error {
        ApiError::Throttled(after) => *after,
        _ => Duration::ZERO,
    }
}

impl Feed {
    async fn fail(&self, error: ApiError, failures: u32) {
        let is_lasting = matches!(error, ApiError::Forbidden(_) | ApiError::NotFound)
            || self.server != Server::Any;
        let curve = if is_lasting {
            AFTER_FORBIDDEN
        } else {
            AFTER_READ_ERROR
        };
        let pause = curve.jittered(failures).max(retry_after(&error));
        (self.updates)(Update::Failed(error));
        sleep(pause).await;
    }

    /// Tells of the answer, and returns its resourceVersion.
    async fn list(&self, path: &str, accept: &str, parser: Parser) -> Result<String, ApiError> {
        let _turn = self.reader.turn().await;
        let connection = match self.server {
            Server::Any => self.reader.pooled().await?,
            server => self.reader.for_probes(server).await?,
        };
        let opened = connection
            .open(Harmless::Get {
                path,
                accept,
                gzip: true,
            })
            .await?;
        let date = opened.date;
        let Page {
            objects,
            resource_version,
        } = opened.parse(parser).await?;
        (self.updates)(Update::Listed {
            objects,
            resource_version: resource_version.clone(),
            date,
        });
        Ok(resource_version)
    }

    async fn fetch(&self, path: &str, parser: Parser) {
        for failures in 0..u32::MAX {
            match self.list(path, JSON, parser).await {
                Ok(_) => return,
                Err(ApiError::NotFound) => {
                    return (self.updates)(Update::Failed(ApiError::NotFound));
                }
                Err(error) => self.fail(error, failures).await,
            }
        }
    }

    async fn follow(&self, collection: &Request, filter: &Filter, decoder: Decoder) {
        let selectors = &selectors(filter);
        let (mut failures, mut polls) = (0_u32, 0_u32);
        loop {
            let listing = async {
                self.list(&uri(collection.list(selectors))?, JSON, decoder.list)
                    .await
            };
            let mut position = match listing.await {
                Ok(position) => position,
                Err(error) => {
                    self.fail(error, failures).await;
                    failures = failures.saturating_add(1);
                    continue;
                }
            };
            failures = 0;
            let listed_at = Instant::now();
            // Each watch that ends in good order is resumed. The next list shows whether anything is wrong.
            let error = loop {
                let began = Instant::now();
                match self
                    .watch(collection, selectors, decoder, &mut position)
                    .await
                {
                    Ok(()) if began.elapsed() >= SHORTEST_WATCH => {}
                    ended => break ended.err(),
                }
            };
            let mut pause = error.as_ref().map_or(Duration::ZERO, retry_after);
            if listed_at.elapsed() < SHORTEST_WATCH {
                // Where lists work and watches do not, as RBAC or a proxy can have it, polling does the job.
                pause = pause.max(POLL.jittered(polls));
                polls = polls.saturating_add(1);
            } else {
                (self.updates)(Update::Interrupted);
                polls = 0;
            }
            sleep(pause).await;
        }
    }

    async fn watch(
        &self,
        collection: &Request,
        selectors: &ListParams,
        decoder: Decoder,
        position: &mut String,
    ) -> Result<(), ApiError> {
        let parameters = WatchParams {
            label_selector: selectors.label_selector.clone(),
            field_selector: selectors.field_selector.clone(),
            ..WatchParams::default().timeout(WATCH_SECONDS)
        };
        let path = uri(collection.watch(&parameters, position))?;
        let opened = self
            .reader
            .pooled()
            .await?
            .open(Harmless::get(&path))
            .await?;
        let mut lines = opened.lines(Duration::from_secs((WATCH_SECONDS + 10).into()));
        while let Some(line) = lines.next().await {
            let Event {
                update,
                resource_version,
            } = decoder.event(&line?)?;
            *position = resource_version;
            update.into_iter().for_each(&self.updates);
        }
        Ok(())
    }
}
