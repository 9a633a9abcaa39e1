//! Standard output and standard error. Each has a thread, so that a full pipe cannot hold the gate past its deadline.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use terminal_size::{Height, Width, terminal_size_of};
use tokio::sync::oneshot;

use crate::client::session::terminal;
use crate::output::Style;
use crate::output::progress::{self, ProgressPrinter};
use crate::readiness::report::Report;

pub struct Stream {
    pub style: Style,
    /// The number of rows, if the stream is a terminal that can redraw.
    height: Option<usize>,
    queue: SyncSender<Chunk>,
    /// The text that follows the queue, and so is never dropped.
    last: oneshot::Sender<String>,
    done: oneshot::Receiver<io::Result<()>>,
}

enum Chunk {
    Text(String),
    /// Lines that stay, and the table to show below them until the next frame.
    Frame {
        lines: Vec<String>,
        table: Vec<String>,
    },
}

impl Chunk {
    fn write_to(&self, sink: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Text(text) => sink.write_all(text.as_bytes())?,
            Self::Frame { lines, table } => terminal::draw(sink, lines, table)?,
        }
        sink.flush()
    }
}

impl Stream {
    pub fn new(mut sink: impl Write + IsTerminal + std::os::fd::AsFd + Send + 'static) -> Self {
        let capable = sink.is_terminal() && anstyle_query::term_supports_color();
        let size = terminal_size_of(&sink)
            .map(|(Width(width), Height(height))| (usize::from(width), usize::from(height)));
        let color = capable && !anstyle_query::no_color();
        let (queue, chunks) = sync_channel::<Chunk>(1024);
        let (finish, done) = oneshot::channel();
        let (last, last_text) = oneshot::channel();
        thread::spawn(move || {
            let last = std::iter::once_with(|| last_text.blocking_recv().unwrap_or_default());
            let mut chunks = chunks.into_iter().chain(last.map(Chunk::Text));
            let _ = finish.send(chunks.try_for_each(|chunk| chunk.write_to(&mut sink)));
        });
        let height = size
            .filter(|(width, _)| capable && *width >= 60)
            .map(|(_, height)| height);
        Self {
            style: Style {
                width: size.map(|(width, _)| width),
                color,
            },
            height,
            queue,
            last,
            done,
        }
    }

    /// Text that nobody reads is dropped.
    pub fn write(&self, text: String) {
        let _ = self.queue.try_send(Chunk::Text(text));
    }

    /// Writes the last text, and resolves when the reader has taken everything.
    pub async fn close(self, last: String) -> io::Result<()> {
        let _ = self.last.send(last);
        drop(self.queue);
        self.done.await.unwrap_or(Ok(()))
    }
}

/// Prints a line when a cause changes, and in a terminal keeps the table of stages below those lines.
pub struct Progress<'a> {
    stream: &'a Stream,
    printer: ProgressPrinter,
    timeout: Option<Duration>,
    drawn: Vec<String>,
}

impl<'a> Progress<'a> {
    pub fn new(stream: &'a Stream, verbose: bool, timeout: Option<Duration>) -> Self {
        Self {
            stream,
            printer: ProgressPrinter::new(verbose),
            timeout,
            drawn: Vec::new(),
        }
    }

    pub fn show(&mut self, report: &Report) {
        let lines = self.printer.lines(report);
        let view = self
            .stream
            .height
            .map(|height| progress::live(report, self.timeout, self.stream.style, height));
        self.draw(lines, view.unwrap_or_default());
    }

    fn draw(&mut self, lines: Vec<String>, table: Vec<String>) {
        if lines.is_empty() && table == self.drawn {
            return;
        }
        self.drawn.clone_from(&table);
        let _ = self.stream.queue.try_send(Chunk::Frame { lines, table });
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.draw(Vec::new(), Vec::new());
    }
}
