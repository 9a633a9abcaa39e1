//! Running the real binary, and reading what it says.

use std::ffi::OsStr;
use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::account::Account;
use super::cluster::Process;
use super::rig::Rig;
use super::{PATIENCE, patiently, reload, within};

/// The binary that cargo built, unless LAB_BINARY names another.
pub fn binary() -> String {
    std::env::var("LAB_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_webhook-await").to_owned())
}

/// A command line in the making. Unless told otherwise it adds `-n NAMESPACE --dial direct -o json`, gives `wait`
/// a timeout of `PATIENCE`, and runs as the rig's `admin`.
pub struct Gate<'a> {
    rig: &'a Rig,
    arguments: Vec<String>,
    defaults: Vec<[String; 2]>,
    command: Command,
    input: Vec<u8>,
}

impl Rig {
    /// `check` of the rig's `targets`.
    pub fn check(&self) -> Gate<'_> {
        self.gate(&["check"]).args(&self.targets)
    }

    /// `wait` for the rig's `targets`.
    pub fn wait(&self) -> Gate<'_> {
        self.gate(&["wait"]).args(&self.targets)
    }

    /// A subcommand with targets of its own.
    pub fn gate(&self, arguments: &[&str]) -> Gate<'_> {
        let mut defaults = vec![["-n", &self.name], ["--dial", "direct"], ["-o", "json"]];
        let patience = format!("{}s", PATIENCE.as_secs());
        if arguments.first() == Some(&"wait") {
            defaults.push(["--timeout", &patience]);
        }
        let defaults = defaults
            .iter()
            .map(|pair| pair.map(str::to_owned))
            .collect();
        let mut command = Command::new(binary());
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        Gate {
            rig: self,
            arguments: Vec::new(),
            defaults,
            command,
            input: Vec::new(),
        }
        .args(arguments)
    }
}

impl Gate<'_> {
    /// A flag given here replaces the default for it.
    pub fn args(mut self, arguments: &[impl AsRef<str>]) -> Self {
        self.arguments.extend(
            arguments
                .iter()
                .map(|argument| argument.as_ref().to_owned()),
        );
        self
    }

    /// Leaves out one of the default flags.
    pub fn without(mut self, flag: &str) -> Self {
        self.defaults.retain(|[name, _]| name != flag);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Most such accounts may make no dry run, so `wait` gets `--require direct` by default.
    pub fn account(mut self, account: &Account) -> Self {
        if self.arguments.first().is_some_and(|first| first == "wait") {
            self.defaults
                .push(["--require", "direct"].map(str::to_owned));
        }
        self.env("KUBECONFIG", &account.kubeconfig)
    }

    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self {
            input: input.into(),
            ..self
        }
    }

    /// The finished command, for a test that needs its own pipes or a wrapper.
    pub fn command(mut self) -> Command {
        if !self
            .command
            .get_envs()
            .any(|(name, _)| name == "KUBECONFIG")
        {
            self.command.env("KUBECONFIG", &self.rig.admin().kubeconfig);
        }
        self.command.args(&self.arguments);
        self.command.args(
            self.defaults
                .iter()
                .filter(|[flag, _]| !self.arguments.contains(flag))
                .flatten(),
        );
        self.command
    }

    pub fn spawn(mut self) -> Running {
        let input = std::mem::take(&mut self.input);
        Running::start(self.command(), input)
    }

    #[track_caller]
    pub fn run(self) -> Finished {
        self.spawn().finish()
    }
}

/// A gate that may still be waiting. Dropping it kills it.
pub struct Running {
    pub process: Process,
    started: Instant,
    stdout: mpsc::Receiver<(String, Instant)>,
    stderr: JoinHandle<()>,
    progress: Arc<Mutex<Vec<String>>>,
    seen: usize,
}

impl Running {
    pub fn start(mut command: Command, input: Vec<u8>) -> Self {
        let started = Instant::now();
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut stdin, mut stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let lines = BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let progress = Arc::<Mutex<Vec<String>>>::default();
        let sink = progress.clone();
        thread::spawn(move || stdin.write_all(&input));
        let stderr = thread::spawn(move || lines.for_each(|line| sink.lock().unwrap().push(line)));
        let (closed, output) = mpsc::channel();
        thread::spawn(move || {
            let mut text = String::new();
            stdout.read_to_string(&mut text).unwrap();
            closed.send((text, Instant::now()))
        });
        Self {
            process: Process(child),
            started,
            stdout: output,
            stderr,
            progress,
            seen: 0,
        }
    }

    /// The lines on standard error so far.
    pub fn progress(&self) -> Vec<String> {
        self.progress.lock().unwrap().clone()
    }

    pub fn is_running(&mut self) -> bool {
        self.process.0.try_wait().unwrap().is_none()
    }

    /// Waits for a progress line with these words, after the last one waited for, and asserts that the gate is still shut.
    #[track_caller]
    pub fn shut_on(&mut self, words: &str) -> &mut Self {
        let find = |gate: &Self| {
            gate.progress()
                .iter()
                .skip(gate.seen)
                .position(|line| line.contains(words))
        };
        patiently(|| find(self).is_some() || !self.is_running());
        assert!(
            self.is_running(),
            "the gate ended, not shut on {words}:\n{}",
            self.progress().join("\n")
        );
        let Some(index) = find(self) else {
            panic!(
                "the gate never said {words}:\n{}",
                self.progress().join("\n")
            )
        };
        self.seen += index + 1;
        self
    }

    /// Asserts that the gate does not end in this time.
    #[track_caller]
    pub fn stays_shut(&mut self, time: Duration) -> &mut Self {
        assert!(
            !within(time, || !self.is_running()),
            "the gate ended:\n{}",
            self.progress().join("\n")
        );
        self
    }

    /// Sends a signal by name, such as `TERM`.
    pub fn signal(&mut self, name: &str) -> &mut Self {
        self.process.signal(name);
        self
    }

    /// Returns as soon as the gate ends. It must end within twice `PATIENCE`.
    #[track_caller]
    pub fn finish(self) -> Finished {
        self.finish_within(PATIENCE * 2)
    }

    #[track_caller]
    pub fn finish_within(mut self, limit: Duration) -> Finished {
        let start = Instant::now();
        let mut output = self.stdout.recv_timeout(limit.min(reload::AFTER));
        if output == Err(mpsc::RecvTimeoutError::Timeout) {
            reload::start();
            output = self
                .stdout
                .recv_timeout(limit.saturating_sub(reload::AFTER));
        }
        while output == Err(mpsc::RecvTimeoutError::Timeout) || self.is_running() {
            assert!(
                start.elapsed() < limit,
                "the gate did not end:\n{}",
                self.progress().join("\n")
            );
            thread::sleep(Duration::from_millis(2));
        }
        let code = self.process.0.wait().unwrap().code();
        let (stdout, ended) = output.expect("standard output is not UTF-8");
        self.stderr.join().unwrap();
        let stderr = self.progress.lock().unwrap().join("\n");
        let report = serde_json::from_str(&stdout).unwrap_or(Value::Null);
        Finished {
            code,
            stdout,
            stderr,
            report,
            ended,
            elapsed: ended - self.started,
        }
    }
}

pub struct Finished {
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// Null unless standard output is JSON.
    pub report: Value,
    pub ended: Instant,
    pub elapsed: Duration,
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stdout = if self.report.is_null() {
            self.stdout.clone()
        } else {
            self.report.to_string()
        };
        write!(
            f,
            "exit {:?} after {:.1?}\n{}\n{stdout}",
            self.code, self.elapsed, self.stderr
        )
    }
}

impl Finished {
    pub fn webhooks(&self) -> &[Value] {
        self.report["webhooks"]
            .as_array()
            .map_or(&[], Vec::as_slice)
    }

    /// The first entry whose name is `name`, or starts with `name.`.
    #[track_caller]
    pub fn webhook(&self, name: &str) -> &Value {
        let named = |found: &str| found == name || found.starts_with(&format!("{name}."));
        let Some(entry) = self
            .webhooks()
            .iter()
            .find(|entry| entry["name"].as_str().is_some_and(named))
        else {
            panic!("no webhook {name}: {self}")
        };
        entry
    }

    /// One field of every entry that has it.
    pub fn each(&self, field: &str) -> Vec<&str> {
        self.webhooks()
            .iter()
            .filter_map(|entry| entry[field].as_str())
            .collect()
    }

    #[track_caller]
    pub fn assert_exit(&self, code: i32) -> &Self {
        assert!(self.code == Some(code), "wanted exit {code}: {self}");
        self
    }

    #[track_caller]
    pub fn assert_ready(&self) -> &Self {
        self.assert_exit(0);
        let all_ready = !self.webhooks().is_empty()
            && self.webhooks().iter().all(|entry| entry["ready"] == true);
        assert!(
            self.report["ready"] == true && all_ready,
            "the report disagrees with the exit status: {self}"
        );
        self
    }

    /// It is ready, and every entry has this proof.
    #[track_caller]
    pub fn assert_proof(&self, proof: &str) -> &Self {
        self.assert_ready();
        assert!(
            self.webhooks().iter().all(|entry| entry["proof"] == proof),
            "wanted proof {proof}: {self}"
        );
        self
    }

    /// Exit 1, and an entry has this cause, with a message and a fix.
    #[track_caller]
    pub fn assert_cause(&self, cause: &str) -> &Self {
        self.assert_exit(1).assert_reports(cause)
    }

    /// As `assert_cause`, whatever the exit status.
    #[track_caller]
    pub fn assert_reports(&self, cause: &str) -> &Self {
        let explained = |entry: &Value| {
            ["message", "fix"]
                .iter()
                .all(|f| entry[f].as_str().is_some_and(|s| !s.is_empty()))
        };
        let found = self
            .webhooks()
            .iter()
            .any(|e| e["cause"] == cause && e["ready"] == false && explained(e));
        assert!(
            found && self.report["ready"] == false,
            "wanted cause {cause}: {self}"
        );
        self
    }

    /// Whether a message, fix, hint or warning holds these words.
    pub fn says(&self, words: &str) -> bool {
        let fields = self
            .webhooks()
            .iter()
            .flat_map(|entry| ["message", "fix", "hint", "warnings"].map(|f| &entry[f]));
        let mut texts = fields.flat_map(|field| {
            field
                .as_array()
                .map_or(std::slice::from_ref(field), Vec::as_slice)
        });
        texts.any(|text| text.as_str().is_some_and(|text| text.contains(words)))
    }

    #[track_caller]
    pub fn assert_says(&self, words: &str) -> &Self {
        assert!(self.says(words), "wanted the words {words}: {self}");
        self
    }
}
