//! Shares the terminal between the live table and a credential plugin, which may print a prompt on it.
//!
//! The table is redrawn by erasing the last rows of the screen, whoever wrote them. So it is taken down before a
//! plugin starts, and stays down until the plugin has ended. A process has one standard error, hence the static.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

static SCREEN: Mutex<Screen> = Mutex::new(Screen {
    rows: 0,
    plugins: 0,
});

struct Screen {
    /// How many rows of the table are showing.
    rows: usize,
    /// How many plugins are running.
    plugins: usize,
}

/// A plugin has the terminal for as long as this lives.
pub(super) struct Loan(());

pub(super) fn lend() -> Loan {
    let mut screen = screen();
    screen.plugins += 1;
    let erasure = screen.redraw(&[], &[]);
    if !erasure.is_empty() {
        let _ = io::stderr().write_all(erasure.as_bytes());
    }
    Loan(())
}

impl Drop for Loan {
    fn drop(&mut self) {
        screen().plugins -= 1;
    }
}

/// Replaces the table with `lines`, which stay, and a new table below them. It blocks while the terminal does.
pub fn draw(sink: &mut impl Write, lines: &[String], table: &[String]) -> io::Result<()> {
    let mut screen = screen();
    let text = screen.redraw(lines, table);
    // Where no table shows there is nothing to keep in step, and a full pipe must not hold up a plugin.
    let _held = (text.starts_with('\x1b') || screen.rows > 0).then_some(screen);
    sink.write_all(text.as_bytes())
}

fn screen() -> MutexGuard<'static, Screen> {
    SCREEN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Screen {
    fn redraw(&mut self, lines: &[String], table: &[String]) -> String {
        let table = if self.plugins == 0 { table } else { &[] };
        let mut text = match self.rows {
            0 => String::new(),
            rows => format!("\x1b[{rows}F\x1b[J"),
        };
        text.extend(lines.iter().chain(table).flat_map(|line| [line, "\n"]));
        self.rows = table.len();
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_erased_while_or_after_a_plugin_writes() {
        let (line, table) = (["line".to_owned()], ["a".to_owned(), "b".to_owned()]);
        let mut screen = Screen {
            rows: 0,
            plugins: 0,
        };
        assert_eq!(screen.redraw(&line, &table), "line\na\nb\n");
        screen.plugins = 1;
        assert_eq!(screen.redraw(&[], &[]), "\x1b[2F\x1b[J");
        assert_eq!(screen.redraw(&line, &table), "line\n");
        screen.plugins = 0;
        assert_eq!(screen.redraw(&[], &table), "a\nb\n");
    }
}
