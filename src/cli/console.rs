//! Standard output and standard error. Each has a thread, so that a full pipe cannot hold the gate past its deadline.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;
use std::{env, thread};

use terminal_size::{Height, Width, terminal_size_of};
use tokio::sync::oneshot;

use crate::model::report::Report;
use crate::render::Style;
use crate::render::progress::{self, Narrator};

pub struct Stream {
    pub style: Style,
    /// The terminal's rows, if it is one that can redraw.
    height: Option<usize>,
    queue: SyncSender<String>,
    done: oneshot::Receiver<io::Result<()>>,
}

impl Stream {
    pub fn new(mut sink: impl Write + IsTerminal + std::os::fd::AsFd + Send + 'static) -> Self {
        let capable = sink.is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb");
        let size = terminal_size_of(&sink)
            .map(|(Width(width), Height(height))| (usize::from(width), usize::from(height)));
        let color = capable && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let (queue, texts) = sync_channel::<String>(1024);
        let (finish, done) = oneshot::channel();
        thread::spawn(move || {
            let written = texts
                .into_iter()
                .try_for_each(|text| sink.write_all(text.as_bytes()).and_then(|()| sink.flush()));
            let _ = finish.send(written);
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
            done,
        }
    }

    /// Text that nobody reads is dropped.
    pub fn write(&self, text: String) {
        let _ = self.queue.try_send(text);
    }

    /// Resolves when all that was written has been taken.
    pub async fn close(self) -> io::Result<()> {
        drop(self.queue);
        self.done.await.unwrap_or(Ok(()))
    }
}

/// Prints a line when a cause changes, and in a terminal keeps the table of stages below those lines.
pub struct Progress<'a> {
    stream: &'a Stream,
    narrator: Narrator,
    timeout: Option<Duration>,
    drawn: Vec<String>,
}

impl<'a> Progress<'a> {
    pub fn new(stream: &'a Stream, verbose: bool, timeout: Option<Duration>) -> Self {
        Self {
            stream,
            narrator: Narrator::new(verbose),
            timeout,
            drawn: Vec::new(),
        }
    }

    pub fn show(&mut self, report: &Report) {
        let lines = self.narrator.lines(report);
        let view = self
            .stream
            .height
            .map(|height| progress::live(report, self.timeout, self.stream.style, height));
        self.draw(&lines, view.unwrap_or_default());
    }

    fn draw(&mut self, lines: &[String], view: Vec<String>) {
        if lines.is_empty() && view == self.drawn {
            return;
        }
        let mut text = if self.drawn.is_empty() {
            String::new()
        } else {
            format!("\x1b[{}F\x1b[J", self.drawn.len())
        };
        text.extend(lines.iter().chain(&view).flat_map(|line| [line, "\n"]));
        self.stream.write(text);
        self.drawn = view;
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.draw(&[], Vec::new());
    }
}
