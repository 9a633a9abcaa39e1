//! Writes an install's events as they come.

use std::cell::RefCell;

use tokio::time::Instant;

use super::args::{Format, Output};
use super::console::Stream;
use crate::deploy::events::Event;
use crate::output::events::{EventPrinter, Line};

/// How many writes standard output may take before the rest is kept for the end. A stream drops
/// what is past its queue, and this is the record of what was done.
const MOST_STREAMED: usize = 1000;

/// A line for each object on standard output, and one for each new cause on standard error. On a
/// terminal, a line below those says how far it is.
pub struct EventWriter<'a> {
    flags: &'a Output,
    started: Instant,
    out: &'a Stream,
    err: &'a Stream,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    printer: EventPrinter,
    total: usize,
    done: usize,
    /// What was last held, until something is done.
    held: Option<String>,
    unwritten: String,
    status: String,
}

impl<'a> EventWriter<'a> {
    pub fn new(flags: &'a Output, started: Instant, out: &'a Stream, err: &'a Stream) -> Self {
        let state = State {
            printer: EventPrinter::new(flags.verbose),
            ..State::default()
        };
        Self {
            flags,
            started,
            out,
            err,
            state: state.into(),
        }
    }

    pub fn expect(&self, objects: usize) {
        self.state.borrow_mut().total = objects;
    }

    pub fn write(&self, event: Event) {
        let state = &mut *self.state.borrow_mut();
        let mut line = match state.printer.line(&event) {
            Some(Line::Warning(text)) => format!("warning: {text}\n"),
            Some(Line::Progress(text)) if !self.flags.quiet => {
                format!("[{:5.1}s] {text}\n", self.started.elapsed().as_secs_f64())
            }
            _ => String::new(),
        };
        match event {
            Event::Held { blocker, .. } => state.held = Some(blocker.summary()),
            Event::Applied { name, result } => {
                (state.done, state.held) = (state.done + 1, None);
                let result = format!("{name} {result}\n");
                match () {
                    _ if self.flags.output == Format::Json || self.flags.quiet => {}
                    // On one terminal, two streams would write over each other's lines.
                    _ if self.out.style.color && self.err.style.color => line = result,
                    _ if state.done <= MOST_STREAMED => self.out.write(result),
                    _ => state.unwritten += &result,
                }
            }
            _ => {}
        }
        let status = self.status(state);
        self.draw(state, &line, status);
    }

    fn status(&self, state: &State) -> String {
        let (true, Some(width), false) =
            (self.err.style.color, self.err.style.width, self.flags.quiet)
        else {
            return String::new();
        };
        let mut status = format!("{} of {} objects", state.done, state.total);
        status.extend(state.held.iter().map(|why| format!(", waiting for {why}")));
        status.chars().take(width.saturating_sub(1)).collect()
    }

    fn draw(&self, state: &mut State, line: &str, status: String) {
        if !line.is_empty() || status != state.status {
            let erase = if state.status.is_empty() {
                ""
            } else {
                "\r\x1b[K"
            };
            self.err.write(format!("{erase}{line}{status}"));
            state.status = status;
        }
    }

    /// Returns the lines that standard output has still to get.
    pub fn end(&self) -> String {
        let state = &mut *self.state.borrow_mut();
        self.draw(state, "", String::new());
        std::mem::take(&mut state.unwritten)
    }
}
