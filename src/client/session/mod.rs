//! The credentials, loaded again when they expire or after a 401, and the clients that carry them.

mod credentials;
mod exec;
mod oidc;
pub mod terminal;
pub mod version;

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Uri;
use jiff::{SignedDuration, Timestamp};
use kube::Client;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::config::Source;
use super::error::{connect_error, credentials_error};
use super::transport::Transport;
use crate::k8s::snapshot::{ApiError, Server};

/// Credentials are never loaded more often than this.
const RELOAD_AFTER: Duration = Duration::from_secs(1);
/// Credentials are renewed this long before they expire, or halfway there if that is later.
const RENEW_AHEAD: SignedDuration = SignedDuration::from_secs(10);

/// One cluster and one identity. Only `client` can take its HTTP clients, so only `client` sends requests.
#[derive(Clone)]
pub struct Session {
    state: Arc<Mutex<State>>,
}

struct State {
    source: Source,
    /// The server that the first load found.
    server: Option<Uri>,
    login: Option<Login>,
}

struct Login {
    at: Instant,
    clients: Result<Arc<Clients>, ApiError>,
    /// The API server has answered these credentials with a 401.
    refused: bool,
}

/// One set of credentials. An exec plugin runs once for it, however many connections there are.
struct Clients {
    transport: Transport,
    pooled: Client,
    for_probes: Mutex<BTreeMap<Server, Client>>,
    renew_at: Option<Timestamp>,
}

impl Session {
    pub fn new(source: Source) -> Self {
        let state = State {
            source,
            server: None,
            login: None,
        };
        Self {
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// The client that keeps its connections, to the kubeconfig's address. A client keeps the credentials that it
    /// was made with, so take one for each request.
    pub(super) async fn pooled(&self) -> Result<Client, ApiError> {
        Ok(self.clients().await?.pooled.clone())
    }

    /// A client whose connections no watch takes up. For `Server::Any` it has none yet, so that a load
    /// balancer may pick another API server.
    pub(super) async fn for_probes(&self, server: Server) -> Result<Client, ApiError> {
        let clients = self.clients().await?;
        if server == Server::Any {
            return clients.transport.client_of(server);
        }
        Ok(match clients.for_probes.lock().await.entry(server) {
            Entry::Occupied(kept) => kept.get().clone(),
            Entry::Vacant(place) => place.insert(clients.transport.client_of(server)?).clone(),
        })
    }

    /// Notes a 401, so that the next client gets new credentials.
    pub(super) async fn refused(&self) {
        // If a load is under way, the 401 was about the credentials before it.
        if let Ok(mut state) = self.state.try_lock()
            && let Some(login) = &mut state.login
        {
            login.refused = true;
        }
    }

    async fn clients(&self) -> Result<Arc<Clients>, ApiError> {
        let mut state = self.state.clone().lock_owned().await;
        if let Some(last) = &state.login
            && (last.is_good() || last.at.elapsed() < RELOAD_AFTER)
        {
            return last.clients.clone();
        }
        // Off the gate's thread, since a plugin may hang. The lock goes with it, so that a caller who gives up
        // does not let the next one start a second login.
        let loading = spawn_blocking(move || {
            let clients = state.open().map(Arc::new);
            state.login = Some(Login {
                at: Instant::now(),
                clients: clients.clone(),
                refused: false,
            });
            clients
        });
        loading
            .await
            .unwrap_or_else(|error| Err(connect_error(&error)))
    }
}

impl Login {
    fn is_good(&self) -> bool {
        match &self.clients {
            Ok(clients) => !self.refused && clients.renew_at.is_none_or(|at| Timestamp::now() < at),
            Err(_) => false,
        }
    }
}

impl State {
    fn open(&mut self) -> Result<Clients, ApiError> {
        let loaded = self.source.load().map_err(credentials_error)?;
        let (config, _) = loaded.ok_or_else(|| credentials_error("the kubeconfig is gone"))?;
        // A `kubectl config use-context` in another terminal must not move a run to another cluster.
        self.source.context = config.context.clone();
        if *self
            .server
            .get_or_insert_with(|| config.cluster.server.clone())
            != config.cluster.server
        {
            return Err(credentials_error("the kubeconfig now names another server"));
        }
        let credentials = credentials::obtain(config.user, &config.cluster, &self.source.files)
            .map_err(credentials_error)?;
        let mut headers = config.impersonation.headers();
        if let Some(value) = &credentials.authorization {
            headers.push(("authorization".into(), value));
        }
        let transport = Transport::new(config.cluster, credentials.identity.as_ref(), &headers)?;
        Ok(Clients {
            pooled: transport.client_of(Server::Any)?,
            for_probes: Mutex::default(),
            transport,
            renew_at: credentials.expires.map(|at| renewal(Timestamp::now(), at)),
        })
    }
}

fn renewal(now: Timestamp, expires: Timestamp) -> Timestamp {
    let ahead = RENEW_AHEAD.min(expires.duration_since(now) / 2);
    expires.checked_sub(ahead).unwrap_or(expires)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_lived_token_is_used_for_most_of_its_life() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (expires, renewed) in [(3600, 3590), (45, 35), (8, 4), (-60, -30)] {
            assert_eq!(renewal(at(0), at(expires)), at(renewed));
        }
    }
}
