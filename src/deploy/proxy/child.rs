//! The command's process: its signals and its exit status. It shares the terminal and the process group.

use std::io::{self, ErrorKind, PipeWriter, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::{fs, thread};

use rustix::process::{Pid, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::sync::mpsc;

struct Signal {
    number: i32,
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

    async fn next(&mut self) -> Signal {
        match self.0.recv().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }

    /// For work while no command runs. The error is the exit status after a signal.
    pub async fn race<T>(&mut self, work: impl Future<Output = T>) -> Result<T, u8> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            signal = self.next() => Err(status_after(signal.number)),
        }
    }
}

/// A process that cleans up if this one is killed, which it learns from the end of its standard input.
pub struct Watchdog {
    /// It is killed when this is dropped, before its pipe closes.
    _process: Child,
    pipe: PipeWriter,
}

impl Watchdog {
    pub fn start(folder: &Path) -> io::Result<Self> {
        const SCRIPT: &str = r#"while read -r line; do pid=$line; done
            [ -z "$pid" ] || kill -s TERM "$pid"; rm -rf -- "$1""#;
        let (input, pipe) = io::pipe()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "webhook-await"]).arg(folder);
        shell
            .stdin(input)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // In a group of its own, it is spared what is sent to this one's.
        let _process = shell.process_group(0).kill_on_drop(true).spawn()?;
        Ok(Self { _process, pipe })
    }

    /// Names the process to send SIGTERM to.
    pub fn watch(&mut self, pid: Option<u32>) {
        let pid = pid.map(|pid| pid.to_string()).unwrap_or_default();
        let _ = self.pipe.write_all(format!("{pid}\n").as_bytes());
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

/// Waits for its end, however many signals that takes. `interrupted` hears of those that ask it to end.
pub async fn wait(
    mut child: Child,
    signals: &mut Signals,
    interrupted: impl Fn(),
) -> io::Result<u8> {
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
fn status_after(signal: i32) -> u8 {
    (128 + signal).try_into().unwrap_or(u8::MAX)
}

/// As a shell reports it.
pub fn status_of_failed_start(error: &io::Error) -> u8 {
    match error.kind() {
        ErrorKind::NotFound => 127,
        _ => 126,
    }
}
