//! Runs a command behind a loopback proxy, which holds each of its writes until their webhooks work.
//!
//! `server` takes the command's requests, and `request` says what each would change. `hold` asks the
//! engine about a write and sends it. A write that belongs to a Helm release goes through `helm`
//! first, which also sends ahead what the webhook needs and Helm would send too late.
//!
//! All of it runs on one thread, so state is shared with `Rc` and `RefCell`.

mod access;
mod child;
mod clock;
mod command;
mod helm;
mod hold;
mod journal;
mod request;
mod server;
mod wire;

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::{LocalSet, spawn_local};

use self::access::Access;
use self::child::Signals;
use self::clock::Clock;
pub use self::command::CommandLine;
use self::journal::Journal;
use crate::client::forward::Forwarder;
use crate::client::reader::Reader;
use crate::client::writer::Writer;
use crate::engine::Engine;
use crate::k8s::Error;
use crate::k8s::target::Target;
use crate::output::Style;
use crate::readiness::options::Options;

/// Helm sends every object of a kind at once, and each would take a connection of its own.
const WRITES_AT_ONCE: usize = 24;
const NOT_READY: u8 = 1;

pub struct Setup {
    pub command: CommandLine,
    pub targets: Vec<Target>,
    /// The standard of readiness. Its targets are not used.
    pub policy: Options,
    pub quiet: bool,
    /// The name and the namespace of the user's context, which the command's context takes over.
    pub context: Option<String>,
    pub namespace: String,
    pub engine: Engine,
    pub reader: Reader,
    pub writer: Writer,
    pub forwarder: Forwarder,
}

struct Proxy {
    setup: Setup,
    clock: Clock,
    journal: Journal,
    releases: RefCell<helm::Releases>,
    writes: Semaphore,
    /// Whether any request has come with the token.
    is_used: Cell<bool>,
}

/// Returns the exit status. `say` gets what is for standard error.
pub async fn run(setup: Setup, style: Style, say: impl Fn(String)) -> Result<u8, Error> {
    let (sender, mut lines) = mpsc::unbounded_channel();
    let limits = [setup.policy.timeout, setup.command.helm_timeout];
    let proxy = Rc::new(Proxy {
        clock: Clock::new(limits.into_iter().flatten().min()),
        journal: Journal::new(sender, setup.quiet),
        releases: RefCell::default(),
        writes: Semaphore::new(WRITES_AT_ONCE),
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
    say(proxy.journal.last_words(status != 0, style));
    Ok(status)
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
