//! Running other programs, and reading what they print.

use std::process::Command;

use crate::lab::{Finished, Running, Value, binary};

/// The binary with no cluster and no variables.
pub fn offline(arguments: &[&str], input: &str) -> Finished {
    let mut command = Command::new(binary());
    command.env_clear().args(arguments);
    Running::start(command, input.into()).finish()
}

/// kubectl, as the lab's administrator.
pub fn kubectl(arguments: &[&str], input: &str) -> Finished {
    let mut command = Command::new("kubectl");
    command.args(arguments);
    Running::start(command, input.into()).finish()
}

/// The objects in some YAML, as kubectl reads them.
#[track_caller]
pub fn read_by_kubectl(yaml: &str) -> Vec<Value> {
    let read = kubectl(
        &[
            "patch",
            "--local",
            "--type=merge",
            "-p={}",
            "-o=json",
            "-f=-",
        ],
        yaml,
    );
    read.assert_exit(0);
    let stream = serde_json::Deserializer::from_str(&read.stdout);
    stream.into_iter().map(Result::unwrap).collect()
}
