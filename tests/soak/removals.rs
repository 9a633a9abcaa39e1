//! The rounds of `tests/cluster/delete`, many times over.

use crate::delete::rounds;
use crate::lab::*;

#[test]
fn ten_rounds_of_the_example_leave_nothing() {
    rounds::of_the_example(10);
}

#[test]
fn a_second_run_finishes_each_of_fifty_killed_ones() {
    let interrupted = rounds::killed(&seeded::generate(22, 50, 0.0..1.0));
    println!("{interrupted} of 50 removals were killed before they had ended");
    assert!(interrupted >= 25);
}
