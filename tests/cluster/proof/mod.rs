//! A failure on the API server's path keeps the gate shut unless it is known to be harmless.
//!
//! Each test takes the API server's own verdict first. A fault is then mended, or staged again in a form that
//! works, and the gate must open.

mod api_servers;
mod causes;
mod cel;
mod conversion;
mod defaults;
mod dry_runs;
mod harmless;
mod idle;
mod levels;
mod load;
mod namesakes;
mod rollouts;
mod service_proxy;
mod support;
mod tunnel;
mod workloads;
