//! Requests that make the API server itself reach a webhook.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::client::reader::{Connection, Harmless, METADATA, Reader};
use crate::k8s::observation::{Call, Counters, Reply, Response, Scrape};
use crate::k8s::request::{AdmissionRequest, Trigger, api_path};
use crate::k8s::snapshot::{ApiError, Server};
use crate::k8s::text::url_encoded;
use crate::k8s::webhook::Destination;
use crate::readiness::evidence::Get;

/// The API server gives a write 34 s.
const DRY_RUN_TIMEOUT: Duration = Duration::from_secs(40);
const GET_TIMEOUT: Duration = Duration::from_secs(10);
const METRICS: Harmless<'static> = Harmless::Get {
    path: "/metrics",
    accept: "text/plain",
    gzip: true,
};

/// How many stored objects are read to see that they convert. Each is a call to the webhook.
const MOST_CONVERTED: usize = 500;

pub async fn get(reader: &Reader, get: Get, destination: &Destination, via: Server) -> Reply {
    let connection = reader.for_probes(via).await?;
    let scheme = match get {
        Get::ServiceProxy => "https",
        Get::PlainServiceProxy => "http",
        Get::Version => {
            return connection
                .reply(Harmless::get("/version"), GET_TIMEOUT)
                .await;
        }
    };
    let Destination::Service {
        namespace,
        name,
        port,
    } = destination
    else {
        return Err(ApiError::NotFound);
    };
    let (namespace, name) = (url_encoded(namespace), url_encoded(name));
    let path = format!("/api/v1/namespaces/{namespace}/services/{scheme}:{name}:{port}/proxy/");
    connection
        .reply(Harmless::PassedOn { path: &path }, GET_TIMEOUT)
        .await
}

pub async fn call(
    reader: &Reader,
    request: &AdmissionRequest,
    counted: bool,
    via: Server,
    proved: &[String],
) -> Call {
    let unsent = |reply, advertised| Call {
        reply,
        took: Duration::ZERO,
        moved: None,
        advertised,
    };
    let connection = match reader.for_probes(via).await {
        Ok(connection) => connection,
        Err(error) => return unsent(Err(error), None),
    };
    let advertised = match (counted, via) {
        (true, Server::Any) => advertised_address(&connection).await,
        _ => None,
    };
    if advertised
        .as_ref()
        .is_some_and(|address| proved.contains(address))
    {
        return unsent(Ok(Response::default()), advertised);
    }
    // All on one connection, since each API server counts for itself.
    let before = if counted {
        Some(scrape(&connection).await)
    } else {
        None
    };
    let started = Instant::now();
    let reply = ask(&connection, request).await;
    let took = started.elapsed();
    let moved = match before {
        Some(before) => Some(moved_since(before, &connection).await),
        None => None,
    };
    Call {
        reply,
        took,
        moved,
        advertised,
    }
}

async fn advertised_address(connection: &Connection) -> Option<String> {
    let opened = connection.open(Harmless::get("/api")).await.ok()?;
    let versions: Value = opened
        .parse(|input| Ok(serde_json::from_reader(input)?))
        .await
        .ok()?;
    Some(
        versions["serverAddressByClientCIDRs"][0]["serverAddress"]
            .as_str()?
            .into(),
    )
}

async fn ask(connection: &Connection, request: &AdmissionRequest) -> Reply {
    let (collection, resource) = (request.collection_path(), &request.resource);
    match &request.trigger {
        Some(Trigger::Create) => {
            connection
                .reply(
                    Harmless::DryRunCreate {
                        collection: &collection,
                        object: &request.object(),
                    },
                    DRY_RUN_TIMEOUT,
                )
                .await
        }
        Some(Trigger::PatchAny(selector)) => {
            let path = format!(
                "{collection}?limit=1&labelSelector={}",
                url_encoded(selector)
            );
            let list = connection
                .open(Harmless::Get {
                    path: &path,
                    accept: METADATA,
                    gzip: false,
                })
                .await?;
            let list: Value = list
                .parse(|input| Ok(serde_json::from_reader(input)?))
                .await?;
            let name = list
                .pointer("/items/0/metadata/name")
                .and_then(Value::as_str)
                .ok_or(ApiError::NotFound)?;
            let path = format!(
                "{collection}/{}/{}",
                url_encoded(name),
                url_encoded(&resource.subresource)
            );
            connection
                .reply(
                    Harmless::DryRunEmptyPatch {
                        path: path.trim_end_matches('/'),
                    },
                    DRY_RUN_TIMEOUT,
                )
                .await
        }
        Some(Trigger::Discover) => {
            let path = api_path(&resource.group, &resource.version);
            connection
                .reply(Harmless::PassedOn { path: &path }, GET_TIMEOUT)
                .await
        }
        Some(Trigger::List) => {
            let path = format!("{collection}?limit={MOST_CONVERTED}");
            connection
                .reply(
                    Harmless::Get {
                        path: &path,
                        accept: METADATA,
                        gzip: false,
                    },
                    DRY_RUN_TIMEOUT,
                )
                .await
        }
        None => Err(ApiError::NotFound),
    }
}

/// The scrape reads no further than it must, which uses up the connection.
pub async fn scrape_once(reader: &Reader, via: Server) -> Result<Scrape, ApiError> {
    let mut opened = reader.for_probes(via).await?.open(METRICS).await?;
    let started = opened.process_start_time.take();
    opened.parse(|input| Scrape::read(input, started)).await
}

async fn scrape(connection: &Connection) -> Result<Scrape, ApiError> {
    let opened = connection.open(METRICS).await?;
    opened.parse(|input| Scrape::read(input, None)).await
}

async fn moved_since(
    before: Result<Scrape, ApiError>,
    connection: &Connection,
) -> Result<Counters, ApiError> {
    let before = before?;
    scrape(connection)
        .await?
        .since(&before)
        .ok_or_else(|| ApiError::Decode("two API servers answered".into()))
}
