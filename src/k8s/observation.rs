//! What a probe saw. Whether that is good enough is decided in `judge`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use super::Id;
use super::objects::Status;
use super::pki::expiry::Expiry;
pub use super::pki::fault::CertFault;
use super::request::RawObject;
use super::snapshot::ApiError;
use super::webhook::Kind;

#[derive(Clone, Debug, PartialEq)]
pub enum Observation {
    Direct(Direct),
    /// A request that should make the API server call the webhook.
    Call(Call),
    /// A GET through the Service proxy, or to the API server itself.
    Get(Reply),
    Scrape(Result<Scrape, ApiError>),
}

impl Observation {
    /// Where no connection came about, the rest of a round would fare no better.
    pub fn ends_the_round(&self) -> bool {
        matches!(self, Self::Direct(Direct::Failed(_) | Direct::Skipped(_)))
    }
}

#[derive(Debug)]
pub struct Observed<T> {
    pub seen: T,
    pub started: Instant,
    pub finished: Instant,
}

impl<T> Observed<T> {
    /// The same times, for something else.
    pub fn of<U>(&self, seen: U) -> Observed<U> {
        Observed {
            seen,
            started: self.started,
            finished: self.finished,
        }
    }

    pub fn took(&self) -> Duration {
        self.finished - self.started
    }
}

impl Direct {
    pub fn answer(&self) -> Option<&Result<ReviewResponse, BadAnswer>> {
        match self {
            Self::Verified { answer, .. } => answer.as_ref(),
            Self::Skipped(_) | Self::Failed(_) => None,
        }
    }

    pub fn is_healthy(&self) -> bool {
        matches!(
            self,
            Self::Verified {
                answer: None | Some(Ok(_)),
                ..
            }
        )
    }
}

/// One exchange with one replica.
#[derive(Clone, Debug, PartialEq)]
pub enum Direct {
    /// The gate could not, or must not, dial it.
    Skipped(Skip),
    /// No verified connection came about.
    Failed(Link),
    Verified {
        /// `None` if the chain was not checked.
        expires: Option<Expiry>,
        /// `None` if no review was sent.
        answer: Option<Result<ReviewResponse, BadAnswer>>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Skip {
    PortForwardForbidden,
    Because(String),
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PortForwardForbidden => "this account may not port-forward to its pods",
            Self::Because(why) => why,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    Refused,
    Unreachable(String),
    /// The gate could not open a socket, which says nothing of the replica.
    OutOfDescriptors,
    /// The connection was accepted, then closed or left hanging before the handshake ended.
    Abandoned(String),
    NotTls(String),
    /// The server ended the handshake with this alert, as one without a certificate yet does.
    Alert(String),
    Certificate(CertFault),
    /// No CA of the bundle signed this chain, which is in DER.
    Untrusted(CertFault, Vec<Vec<u8>>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ReviewResponse {
    Allowed(Traces),
    Denied { code: i64, message: String },
}

/// Digests of what `admission::traces` finds.
pub type Traces = BTreeSet<Id>;

#[derive(Clone, Debug, PartialEq)]
pub enum BadAnswer {
    Status(u16, String),
    Malformed(String),
    TimedOut,
}

/// An HTTP answer from the API server.
pub type Reply = Result<Response, ApiError>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Response {
    pub code: u16,
    /// The response has the `Audit-Id` header, so it is not from a gateway in front of the API server.
    pub audited: bool,
    /// The body, if it is a Kubernetes `Status`.
    pub status: Option<Status>,
    /// The start of any other body of an error.
    pub text: String,
    /// What a dry run would have stored, after every mutation.
    pub object: Option<RawObject>,
    /// The values of its `Warning` headers.
    pub warnings: Vec<String>,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub reply: Reply,
    /// Without the time spent on the counters.
    pub took: Duration,
    /// How far the API server's counters moved meanwhile, if they were asked for.
    pub moved: Option<Result<Counters, ApiError>>,
    /// The address that the API server advertises, where counted calls sample several.
    pub advertised: Option<String>,
}

/// An API server's counters at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scrape {
    /// Tells one API server process from another.
    pub started: String,
    pub counters: Counters,
}

/// Calls by webhook kind and name.
pub type Counters = BTreeMap<(Kind, String), Count>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub answered: u64,
    pub failed: u64,
}
