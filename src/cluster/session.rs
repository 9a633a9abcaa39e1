//! The credentials, loaded once and again after a 401, and the clients that carry them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::Client;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::config::Source;
use super::error::{connect_error, from_kube};
use super::transport::Transport;
use crate::model::snapshot::{ApiError, Server};
use crate::model::text::quoted;

/// Credentials are loaded again after a 401, but not more often than this.
const RELOAD_AFTER: Duration = Duration::from_secs(1);

/// One cluster and one identity. It sends nothing by itself: its clients stay inside `cluster`.
#[derive(Clone)]
pub struct Session {
    source: Arc<Source>,
    attempt: Arc<Mutex<Option<Attempt>>>,
}

struct Attempt {
    at: Instant,
    clients: Result<Arc<Clients>, ApiError>,
    /// The API server has refused its credentials.
    refused: bool,
}

/// One set of credentials. An exec plugin runs once for it, however many connections there are.
struct Clients {
    transport: Transport,
    pooled: Client,
}

impl Session {
    pub fn new(source: Source) -> Self {
        Self {
            source: source.into(),
            attempt: Arc::default(),
        }
    }

    /// The client that keeps its connections, to the kubeconfig's address.
    pub(super) async fn pooled(&self) -> Result<Client, ApiError> {
        Ok(self.clients().await?.pooled.clone())
    }

    /// A client with no connection yet. Behind a load balancer, it may reach another API server.
    pub(super) async fn fresh(&self, server: Server) -> Result<Client, ApiError> {
        self.clients().await?.transport.client_of(server)
    }

    /// Notes a 401, so that the next client gets new credentials.
    pub(super) async fn refused(&self) {
        if let Some(attempt) = self.attempt.lock().await.as_mut() {
            attempt.refused = true;
        }
    }

    async fn clients(&self) -> Result<Arc<Clients>, ApiError> {
        let mut attempt = self.attempt.lock().await;
        if let Some(last) = attempt.as_ref()
            && ((last.clients.is_ok() && !last.refused) || last.at.elapsed() < RELOAD_AFTER)
        {
            return last.clients.clone();
        }
        let source = self.source.clone();
        // Off the gate's thread, since a plugin may hang.
        let opened = spawn_blocking(move || Clients::open(&source).map(Arc::new)).await;
        let clients = opened.unwrap_or_else(|error| Err(connect_error(&error)));
        *attempt = Some(Attempt {
            at: Instant::now(),
            clients: clients.clone(),
            refused: false,
        });
        clients
    }
}

impl Clients {
    fn open(source: &Source) -> Result<Self, ApiError> {
        let unusable = |why: String| ApiError::Credentials(quoted(&why));
        let loaded = source.load().map_err(|error| unusable(error.to_string()))?;
        let (mut config, _) = loaded.ok_or_else(|| unusable("the kubeconfig is gone".into()))?;
        // kube would keep a token file's final newline, and would not read the file again after a 401.
        if let Some(path) = config.auth_info.token_file.take() {
            let token = std::fs::read_to_string(&path)
                .map_err(|error| unusable(format!("{path}: {error}")))?;
            config.auth_info.token = Some(token.trim().into());
        }
        let transport = Transport::new(config).map_err(|error| from_kube(&error))?;
        Ok(Self {
            pooled: transport.client(),
            transport,
        })
    }
}
