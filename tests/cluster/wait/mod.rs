//! `wait`: what it looks at, what it sends, and when it ends.

mod probes;
mod progress;
mod replays;
mod targets;
