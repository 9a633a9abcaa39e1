//! What one run of a command costs.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub struct Cost {
    pub code: Option<i32>,
    pub ended: Instant,
    pub wall: Duration,
    pub cpu: Duration,
    pub mebibytes: f64,
    pub stdout: String,
}

/// Through GNU time, because a child's peak memory starts at that of the process that spawned it.
pub fn cost(command: &Command) -> Cost {
    let mut timed = Command::new("/usr/bin/time");
    timed
        .args(["-f", "%M %U %S"])
        .arg(command.get_program())
        .args(command.get_args())
        .stdin(Stdio::null());
    timed.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let started = Instant::now();
    let output = timed.output().unwrap();
    let ended = Instant::now();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let figures: Vec<f64> = stderr
        .lines()
        .last()
        .unwrap()
        .split(' ')
        .map(|figure| figure.parse().unwrap())
        .collect();
    Cost {
        code: output.status.code(),
        ended,
        wall: ended - started,
        cpu: Duration::from_secs_f64(figures[1] + figures[2]),
        mebibytes: figures[0] / 1024.0,
        stdout: String::from_utf8_lossy(&output.stdout).into(),
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// The heading of a Markdown table, from its columns with `|` between them.
pub fn heading(columns: &str) {
    println!(
        "| {columns} |\n|{}",
        "---|".repeat(columns.split('|').count())
    );
}
