//! A port-forward behind a loopback address, since reqwest dials only sockets.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use kube::api::Portforwarder;
use tokio::io::copy_bidirectional;
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::error::ProbeError;
use crate::client::reader::Reader;
use crate::k8s::is_out_of_descriptors;
use crate::k8s::observation::{Link, Skip};
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::quoted;
use crate::k8s::webhook::Endpoint;

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// The runtime's account of a failure can trail the end of the stream.
const ERROR_DELAY: Duration = Duration::from_millis(300);

/// Good for one connection.
pub struct Bridge {
    pub address: SocketAddr,
    listener: TcpListener,
    forwarder: Portforwarder,
    port: u16,
}

fn skipped(why: impl std::fmt::Display) -> ProbeError {
    ProbeError::Skipped(Skip::Because(quoted(&format!(
        "port-forward fails ({why})"
    ))))
}

fn socket_failure(error: std::io::Error) -> ProbeError {
    match is_out_of_descriptors(&error) {
        true => ProbeError::Link(Link::OutOfDescriptors),
        false => skipped(error),
    }
}

impl Bridge {
    pub async fn open(reader: &Reader, endpoint: &Endpoint) -> Result<Self, ProbeError> {
        let pod = endpoint
            .pod
            .as_ref()
            .ok_or_else(|| skipped("an endpoint is not a pod"))?;
        let port = endpoint.address.port();
        let opening = reader.port_forward(pod, port);
        let forwarder = timeout(OPEN_TIMEOUT, opening)
            .await
            .unwrap_or(Err(ApiError::TimedOut))
            .map_err(|error| match error {
                ApiError::Forbidden(_) => ProbeError::Skipped(Skip::PortForwardForbidden),
                ApiError::OutOfDescriptors => ProbeError::Link(Link::OutOfDescriptors),
                ApiError::NotFound => skipped("the pod or its node is gone"),
                ApiError::Throttled(_) => skipped("the API server is throttling requests"),
                ApiError::TimedOut => skipped("the kubelet does not answer"),
                ApiError::Status(_, why)
                | ApiError::Credentials(why)
                | ApiError::Connect(why)
                | ApiError::Decode(why) => skipped(why),
            })?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .map_err(socket_failure)?;
        Ok(Self {
            address: listener.local_addr().map_err(skipped)?,
            listener,
            forwarder,
            port,
        })
    }

    /// Carries the connection, and then waits for ever: the exchange on top of it decides when the probe ends.
    async fn carry(&mut self) -> ProbeError {
        let mut local = match self.listener.accept().await {
            Ok((local, _)) => local,
            Err(error) => return socket_failure(error),
        };
        if let Some(mut remote) = self.forwarder.take_stream(self.port) {
            let _ = local.set_nodelay(true);
            // The client on the other end meets any error too.
            let _ = copy_bidirectional(&mut local, &mut remote).await;
        }
        std::future::pending().await
    }

    /// Resolves when the container runtime reports that it could not reach the port.
    fn refusal(&mut self) -> impl Future<Output = ProbeError> + use<> {
        let error = self.forwarder.take_error(self.port);
        async move {
            let message = match error {
                Some(error) => error.await,
                None => None,
            };
            match message {
                Some(message) if message.to_lowercase().contains("connection refused") => {
                    ProbeError::Link(Link::Refused)
                }
                Some(message)
                    if !message.contains("connection reset")
                        && !message.contains("broken pipe") =>
                {
                    skipped(message)
                }
                _ => std::future::pending().await,
            }
        }
    }

    /// Runs an exchange over the bridge.
    pub async fn serve<T>(
        mut self,
        exchange: impl Future<Output = Result<T, ProbeError>>,
    ) -> Result<T, ProbeError> {
        let mut refusal = Box::pin(self.refusal());
        let outcome = tokio::select! {
            outcome = exchange => outcome,
            broken = self.carry() => Err(broken),
            refused = &mut refusal => return Err(refused),
        };
        match outcome {
            Err(abandoned @ ProbeError::Link(Link::Abandoned(_))) => {
                Err(timeout(ERROR_DELAY, refusal).await.unwrap_or(abandoned))
            }
            outcome => outcome,
        }
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        self.forwarder.abort();
    }
}
