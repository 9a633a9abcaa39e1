//! Runs a command behind a loopback proxy, which holds each of its writes until their webhooks work.
//!
//! `server` takes the command's requests, and `request` says what each would change. `upstream` sends
//! them on, and `summary` keeps what there is to say at the end. The writes of a Helm release go
//! through `helm`, which puts them in the planned order.
//!
//! All of it runs on one thread, so state is shared with `Rc` and `RefCell`.

mod access;
mod child;
mod command;
mod helm;
mod request;
mod server;
mod summary;
mod upstream;
mod waits;

use std::io;
use std::rc::Rc;

use tokio::sync::mpsc;
use tokio::task::{LocalSet, spawn_local};

use self::access::Access;
use self::child::Signals;
pub use self::command::CommandLine;
use self::command::Program;
use self::helm::{Helm, Invocation};
use self::server::Server;
use self::summary::Log;
pub use self::summary::{Hold, Revision, Summary};
use self::upstream::Upstream;
use super::clock::Clock;
use super::cluster::Cluster;
use super::events::Event;
use crate::bundle::Selection;
use crate::k8s::Error;

const NOT_READY: u8 = 1;

pub struct Setup {
    pub command: CommandLine,
    pub selection: Selection,
    /// The name and the namespace of the user's context, which the command's context takes over.
    pub context: Option<String>,
    pub namespace: String,
    /// Whether to pass every request on as it comes, and only tell what would have been held.
    pub observes: bool,
    /// Whether a removal may take others' objects with a CRD or a namespace.
    pub cascades_others: bool,
}

/// Returns the exit status, and what is left to say.
pub async fn run(
    cluster: Cluster,
    setup: Setup,
    mut say: impl FnMut(Event),
) -> Result<(u8, Summary), Error> {
    let (sender, mut events) = mpsc::unbounded_channel();
    let limits = [cluster.options.timeout, setup.command.helm_timeout];
    let clock = Clock::new(limits.into_iter().flatten().min());
    let upstream = Upstream::new(cluster, clock, Log::new(sender), setup.observes);
    let (upstream, tasks) = (Rc::new(upstream), LocalSet::new());
    let relay = async {
        while let Some(event) = events.recv().await {
            say(event);
        }
        std::future::pending().await
    };
    let status = tokio::select! {
        status = tasks.run_until(supervise(&upstream, setup)) => status,
        never = relay => never,
    };
    drop(tasks);
    while let Ok(event) = events.try_recv() {
        say(event);
    }
    let status = status.map_err(|error| Error::option("run", format!("cannot start: {error}")))?;
    Ok((status, upstream.log.summary.take()))
}

async fn supervise(upstream: &Rc<Upstream>, setup: Setup) -> io::Result<u8> {
    let (command, mut selection, log) = (setup.command, setup.selection, &upstream.log);
    // From here on no signal that can be caught ends this process.
    let mut signals = Signals::listen()?;
    let (mut access, listener) = Access::open(setup.context.as_deref(), &setup.namespace).await?;
    // With any command but Helm, no manifest tells what the targets need and guard, so they come first.
    let targets = match command.kind {
        Program::Helm => Vec::new(),
        _ => std::mem::take(&mut selection.targets),
    };
    let helm = Helm::new(upstream.clone(), selection.clone(), setup.cascades_others);
    let server = Rc::new(Server::new(upstream.clone(), helm, listener));
    spawn_local(server.clone().serve());

    let preparing = async {
        waits::for_targets(upstream, targets).await?;
        match Invocation::of(&command, &setup.namespace) {
            Some(invocation) => server.helm.announce_kinds(&invocation, &access).await,
            None => Ok(None),
        }
    };
    let input = match signals.race(preparing).await {
        Ok(Ok(input)) => input,
        Ok(Err(failure)) => {
            log.error(&format!("nothing was run: {failure}"));
            return Ok(NOT_READY);
        }
        Err(status) => return Ok(status),
    };
    let mut process = access.command(&command.program);
    let child = match child::spawn(process.args(&command.arguments), input) {
        Ok(child) => child,
        Err(error) => {
            let program = command.program.to_string_lossy();
            log.error(&format!("cannot run {program}: {error}"));
            return Ok(child::status_of_failed_start(&error));
        }
    };
    access.watchdog.watch(child.id());
    let status = child::wait(child, &mut signals, || upstream.clock.stop()).await?;
    access.watchdog.watch(None);

    if upstream.clock.is_spent() && command.kind == Program::Kubectl {
        log.hint(
            "kubectl keeps the order of its files; `webhook-await apply` puts a webhook first",
        );
    }
    if status == 0 && !server.is_used.get() && command.kind != Program::Helm {
        log.warn("the command sent no request through KUBECONFIG, so nothing was held");
    }
    let concluding = async {
        server.helm.conclude(status == 0).await
            && waits::for_installed(upstream, selection).await.is_ok()
    };
    Ok(match signals.race(concluding).await {
        Ok(false) if status == 0 && !upstream.observes => NOT_READY,
        Ok(_) => status,
        Err(status) => status,
    })
}
