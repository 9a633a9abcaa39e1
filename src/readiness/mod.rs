//! Whether a webhook works for the API server, and if not, why. No I/O.

pub mod cause;
pub mod evidence;
pub mod judge;
pub mod manual;
pub mod options;
pub mod report;
pub mod resolve;
pub mod schedule;
pub mod summary;
pub mod timing;
