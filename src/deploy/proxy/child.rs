//! The command's process: its signals and its exit status. It shares the terminal and the process group.

use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::{fs, thread};

use rustix::process::{Pid, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::sync::mpsc;

pub struct Signal {
    pub number: i32,
    /// The terminal sent it to the whole group, so the command has had it already.
    is_from_a_key: bool,
}

pub struct Signals(mpsc::UnboundedReceiver<Signal>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let mut numbers = vec![SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
        // A handler would undo `nohup` for the command.
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        numbers.retain(|number| !is_ignored(*number, &status));
        let mut signals = SignalsInfo::<WithOrigin>::new(numbers)?;
        let (sender, received) = mpsc::unbounded_channel();
        thread::spawn(move || {
            for origin in &mut signals {
                let number = origin.signal;
                let has_no_sender = origin.process.is_none_or(|sender| sender.pid == 0);
                let is_from_a_key = has_no_sender
                    && matches!(number, SIGINT | SIGQUIT)
                    && fs::File::open("/dev/tty").is_ok();
                let _ = sender.send(Signal {
                    number,
                    is_from_a_key,
                });
            }
        });
        Ok(Self(received))
    }

    pub async fn next(&mut self) -> Signal {
        match self.0.recv().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }
}

fn is_ignored(number: i32, process_status: &str) -> bool {
    let mut lines = process_status.lines();
    let mask = lines.find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| (mask >> (number - 1)) & 1 == 1)
}

/// Starts it, with `input` in place of this process's standard input if there is any.
pub fn spawn(command: &mut Command, input: Option<Vec<u8>>) -> io::Result<Child> {
    if input.is_some() {
        command.stdin(Stdio::piped());
    }
    let mut child = command.spawn()?;
    if let (Some(input), Some(mut pipe)) = (input, child.stdin.take()) {
        tokio::spawn(async move { pipe.write_all(&input).await });
    }
    Ok(child)
}

/// Runs it to its end, however many signals that takes. `interrupted` hears of those that ask it to end.
pub async fn run(
    mut command: Command,
    input: Option<Vec<u8>>,
    signals: &mut Signals,
    interrupted: impl Fn(),
) -> io::Result<u8> {
    let mut child = spawn(&mut command, input)?;
    let status = loop {
        let signal = tokio::select! {
            status = child.wait() => break status?,
            signal = signals.next() => signal,
        };
        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let named = rustix::process::Signal::from_named_raw(signal.number);
        if let (false, Some(pid), Some(named)) = (signal.is_from_a_key, pid, named) {
            let _ = kill_process(pid, named);
        }
        if !matches!(signal.number, SIGUSR1 | SIGUSR2) {
            interrupted();
        }
    };
    Ok(match status.signal() {
        Some(number) => status_after(number),
        None => status
            .code()
            .unwrap_or_default()
            .try_into()
            .unwrap_or(u8::MAX),
    })
}

/// As a shell reports a process that a signal ended.
pub fn status_after(signal: i32) -> u8 {
    (128 + signal).try_into().unwrap_or(u8::MAX)
}

/// As a shell reports it.
pub fn status_of_failed_start(error: &io::Error) -> u8 {
    match error.kind() {
        ErrorKind::NotFound => 127,
        _ => 126,
    }
}
