//! Generated values that are the same on every run.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

/// 1, unless LAB_SEED names another.
pub fn seed() -> u64 {
    std::env::var("LAB_SEED").map_or(1, |seed| seed.parse().expect("LAB_SEED must be a number"))
}

/// `count` values. Each `stream` has its own.
pub fn generate<S: Strategy>(stream: u64, count: usize, strategy: S) -> Vec<S::Value> {
    let key = [seed(), stream, 0, 0].map(u64::to_le_bytes).concat();
    let mut runner = TestRunner::new_with_rng(
        Config::default(),
        TestRng::from_seed(RngAlgorithm::ChaCha, &key),
    );
    (0..count)
        .map(|_| strategy.new_tree(&mut runner).unwrap().current())
        .collect()
}
