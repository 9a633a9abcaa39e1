//! Runs a command behind a loopback proxy, which holds each of its writes until their webhooks work.
//!
//! `server` takes the command's requests, and `request` says what each would change. `hold` asks the
//! engine about a write and sends it. A write that belongs to a Helm release goes through `helm`
//! first, which also sends ahead what the webhook needs and Helm would send too late.
//!
//! All of it runs on one thread, so state is shared with `Rc` and `RefCell`.

mod access;
mod child;
mod command;
mod helm;
mod hold;
mod ledger;
mod request;
mod server;

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use tokio::sync::mpsc;
use tokio::task::{LocalSet, spawn_local};

use self::access::Access;
use self::child::Signals;
pub use self::command::CommandLine;
use self::ledger::Ledger;
pub use self::ledger::Summary;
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
    pub cluster: Cluster,
}

struct Proxy {
    setup: Setup,
    clock: Clock,
    journal: Ledger,
    releases: RefCell<helm::Releases>,
    /// Whether any request has come with the token.
    is_used: Cell<bool>,
}

/// Returns the exit status, and what is left to say.
pub async fn run(setup: Setup, mut say: impl FnMut(Event)) -> Result<(u8, Summary), Error> {
    let (sender, mut lines) = mpsc::unbounded_channel();
    let limits = [setup.cluster.options.timeout, setup.command.helm_timeout];
    let proxy = Rc::new(Proxy {
        clock: Clock::new(limits.into_iter().flatten().min()),
        journal: Ledger::new(sender),
        releases: RefCell::default(),
        is_used: Cell::new(false),
        setup,
    });
    let relay = async {
        while let Some(line) = lines.recv().await {
            say(line);
        }
        std::future::pending().await
    };
    let tasks = LocalSet::new();
    let status = tokio::select! {
        status = tasks.run_until(supervise(&proxy)) => status,
        never = relay => never,
    };
    drop(tasks);
    while let Ok(line) = lines.try_recv() {
        say(line);
    }
    let status = status.map_err(|error| Error::option("run", format!("cannot start: {error}")))?;
    Ok((status, proxy.journal.summary.take()))
}

async fn supervise(proxy: &Rc<Proxy>) -> io::Result<u8> {
    // From here on no signal ends this process, so the kubeconfig is always removed.
    let mut signals = Signals::listen()?;
    let Setup {
        command,
        context,
        namespace,
        ..
    } = &proxy.setup;
    let (access, door) = Access::open(context.as_deref(), namespace).await?;
    spawn_local(server::serve(proxy.clone(), door));

    let prepared = tokio::select! {
        prepared = prepare(proxy, &access) => prepared,
        signal = signals.next() => return Ok(child::status_after(signal.number)),
    };
    let input = match prepared {
        Ok(input) => input,
        Err(why) => {
            proxy.journal.error(&format!("nothing was run: {why}"));
            return Ok(NOT_READY);
        }
    };
    let mut process = access.command(&command.program);
    process.args(&command.arguments);
    let status = match child::run(process, input, &mut signals, || proxy.clock.stop()).await {
        Ok(status) => status,
        Err(error) => {
            let program = command.program.to_string_lossy();
            proxy
                .journal
                .error(&format!("cannot run {program}: {error}"));
            return Ok(child::status_of_failed_start(&error));
        }
    };
    if proxy.clock.is_spent() && command.is_kubectl {
        let words =
            "kubectl keeps the order of its files; `webhook-await apply` puts a webhook first";
        proxy.journal.hint(words);
    }
    if status == 0 && !proxy.is_used.get() && !command.is_helm {
        let words = "the command sent no request through KUBECONFIG, so nothing was held";
        proxy.journal.warn(words);
    }
    Ok(status)
}

/// What must be in place before the command starts. Returns standard input, if that had to be read.
async fn prepare(proxy: &Proxy, access: &Access) -> Result<Option<Vec<u8>>, String> {
    match &proxy.setup.command.install {
        Some(install) => helm::define_kinds(proxy, install, access).await,
        // No manifest will tell what the targets need and what they guard, so they come first.
        None if !proxy.setup.command.is_helm => proxy.await_targets().await.map(|()| None),
        None => Ok(None),
    }
}
