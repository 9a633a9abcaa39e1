//! An engineer on call goes from the API server's error to a mended cluster, by the commands that `check` prints.

mod certificates;
mod habits;
mod leftovers;
mod manual;
mod outages;
mod permissions;
mod pipelines;
mod terminal;
mod ways_in;
