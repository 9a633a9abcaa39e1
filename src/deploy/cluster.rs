//! The real cluster, as the commands that write reach it.

use futures::{Stream, StreamExt, stream};

use super::send::Transport;
use crate::client::reader::Reader;
use crate::client::writer::{Call, Reply, Writer};
use crate::engine::{Answer, Engine, Mode};
use crate::k8s::snapshot::ApiError;
use crate::k8s::write::{Write, Written};
use crate::readiness::options::Options;
use crate::readiness::report::Report;

pub struct Cluster {
    pub engine: Engine,
    pub reader: Reader,
    pub writer: Writer,
    /// The policy, the namespace and the exclusions of every question. Its targets are not used.
    pub options: Options,
}

impl Cluster {
    pub fn new(engine: Engine, reader: Reader, writer: Writer, mut options: Options) -> Self {
        options.policy.for_install = true;
        Self {
            engine,
            reader,
            writer,
            options,
        }
    }

    /// The reports on a question for as long as its answer is no.
    pub fn until_ready(&self, question: Options) -> impl Stream<Item = Report> + use<> {
        self.reports(question)
            .take_while(|report| std::future::ready(!report.ready))
    }

    /// The same, and then the report that says yes.
    pub fn reports(&self, question: Options) -> impl Stream<Item = Report> + use<> {
        let ask = self.engine.ask(question, Mode::Wait, None);
        stream::unfold(Some(ask), async |ask| {
            let mut ask = ask?;
            Some(match ask.next().await {
                Answer::Interim(report) => (report, Some(ask)),
                Answer::Final(report) => (report, None),
            })
        })
    }
}

impl Transport for Cluster {
    fn obstacles(&self, write: Write) -> impl Stream<Item = Report> {
        self.until_ready(self.options.about(write))
    }

    async fn exchange(&self, call: &Call) -> Result<Reply, ApiError> {
        self.writer.exchange(call).await
    }

    fn wrote(&self, written: Written) {
        self.engine.wrote(written);
    }
}
