//! `delete`.

mod guards;
mod ordering;
mod rounds;
pub mod support;

use crate::lab::*;

#[test]
fn the_example_installs_is_removed_and_installs_again() {
    rounds::of_the_example(2);
}

#[test]
fn a_second_run_finishes_a_killed_one() {
    rounds::killed(&seeded::generate(22, 1, 0.0..1.0));
}
