//! Holds the command's writes, and the command itself, against the one clock.

use std::pin::pin;

use futures::StreamExt;

use super::Proxy;
use super::request::describe;
use crate::client::writer::{Call, Reply};
use crate::deploy::events::{Blocker, Note};
use crate::deploy::send::{Turn, WriteRequest, WriteResult, send};

impl Proxy {
    /// The API server's own answer, or why there is none.
    pub(super) async fn deliver(
        &self,
        call: &Call,
        request: &WriteRequest,
        turn: Turn,
    ) -> Result<Reply, String> {
        let what = describe(request);
        let notes = |note| self.journal.note(&what, note);
        match send(
            &self.setup.cluster,
            call,
            request,
            turn,
            &self.clock,
            &notes,
        )
        .await
        {
            WriteResult::Stored(reply) | WriteResult::Rejected(reply) => {
                self.journal.released(&what);
                Ok(reply)
            }
            WriteResult::NotStored(_) => Err(self.journal.give_up(&what)),
            WriteResult::Unknown(blocker) => Err(format!(
                "{what} may or may not be stored: {}",
                blocker.summary()
            )),
        }
    }

    /// Sends a read once.
    pub(super) async fn exchange(&self, call: &Call) -> Result<Reply, String> {
        let reply = self.setup.cluster.writer.exchange(call).await;
        reply.map_err(|error| error.to_string())
    }

    pub(super) async fn await_targets(&self) -> Result<(), String> {
        const WHAT: &str = "the command";
        let (cluster, targets) = (&self.setup.cluster, &self.setup.selection.targets);
        if targets.is_empty() {
            return Ok(());
        }
        let mut reports = pin!(cluster.until_ready(cluster.options.for_targets(targets.clone())));
        let waiting = self.clock.within(async {
            while let Some(report) = reports.next().await {
                self.journal
                    .note(WHAT, Note::Held(Blocker::webhooks(report)));
            }
        });
        waiting.await.ok_or_else(|| self.journal.give_up(WHAT))?;
        self.journal.released(WHAT);
        Ok(())
    }
}
