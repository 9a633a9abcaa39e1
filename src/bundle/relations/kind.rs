//! What one thing is to another, and how that is known.

/// How a relation is known, from the least sure to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Basis {
    /// From names and permissions. A guess never has a bundle refused.
    Guessed,
    /// By the API server's own rules, or by a controller's documented ones.
    Derived,
    /// A field of a manifest says so.
    Declared,
}

impl Basis {
    pub fn name(self) -> &'static str {
        match self {
            Self::Guessed => "guessed",
            Self::Derived => "derived",
            Self::Declared => "declared",
        }
    }
}

/// The request in which a webhook meets an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Through {
    /// The write of the object.
    Itself,
    /// Its controller's creation of a ReplicaSet, a Pod or a claim.
    Pods,
    /// What lies between a server's pod and its first answer, such as its binding or its lease.
    Startup,
    /// Any of those, as the webhook's rules are not written yet.
    UnknownRules,
}

/// How a policy's status shows that it has taken effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Signal {
    /// The condition `Ready`.
    Ready,
    /// The same, where that is guessed from the columns of its CRD.
    PrintedReady,
    /// An entry of `status.byPod` from each of this many webhook pods.
    ByPod(u64),
}

/// What the earlier thing is to the later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// A member of a group, or the subject of a wait.
    Part,
    Namespace,
    /// A CRD, or an object from which a controller makes one.
    Definition,
    /// A conversion webhook, for a version that cannot be stored without it.
    Converts,
    /// A conversion webhook, for the storage version.
    MayConvert,
    /// An aggregated API.
    Serves,
    Intercepts(Through),
    Reference,
    DependsOn,
    Account,
    /// It writes a Secret or a ConfigMap that the later one uses.
    Produces,
    /// The later one is given its name, and may read it through the API.
    Read,
    /// The later one may read all of this kind in its namespace.
    Readable,
    /// A Service whose address the later one is given, or a workload behind that.
    Address,
    Server,
    Registration,
    /// It writes a webhook's `caBundle` or rules, or the registration itself.
    Completes,
    /// A registration that the later one writes to.
    Patched,
    /// It configures a webhook that would see the later one.
    Policy,
    /// The server that the later one, a configuration, calls.
    Called,
    /// Something that a server needs, and that the later one, a configuration, would intercept.
    GoesAhead {
        fails_open: bool,
    },
    Removal(Precedence),
}

/// Why the earlier thing must be gone before the later one is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precedence {
    /// It lives in the later one, a namespace.
    Content,
    /// It is of the kind that the later one, a CRD, defines.
    Instance,
    /// It is a registration that calls the later one.
    Caller,
    /// It is a configuration whose server is gone.
    Dead,
    DependsOn,
    User,
    /// As `User`, where the later one has a finalizer, which its user may have to run.
    UserOfFinalized,
    /// The later one is a controller, or something that a controller may need.
    Finalized,
    /// The later one is a webhook.
    Seen,
    /// The later one goes last, unless that closes a cycle.
    Earlier,
}

impl Precedence {
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Content => ("content", "lives in it"),
            Self::Instance => ("instance", "is of its kind"),
            Self::Caller => ("caller", "calls it"),
            Self::Dead => ("dead", "calls a server that is gone"),
            Self::DependsOn => ("depends-on", "names it in a depends-on annotation"),
            Self::User | Self::UserOfFinalized => ("user", "needs it"),
            Self::Finalized => ("finalized", "may need it for a finalizer"),
            Self::Seen => ("seen", "cannot go without a call to it"),
            Self::Earlier => ("earlier", "may need it in order to go"),
        }
    }
}

impl Reason {
    /// Whether the later one can be written first, at the price of a webhook not seeing it.
    pub fn is_admission(self) -> bool {
        matches!(self, Self::Intercepts(_) | Self::MayConvert)
    }

    /// Whether the later one is held for a webhook's sake, and not because its own write would fail.
    pub fn is_hold(self) -> bool {
        self.is_admission() || matches!(self, Self::Policy | Self::Called | Self::GoesAhead { .. })
    }

    /// Its name in JSON, and its words for people.
    pub fn words(self) -> (&'static str, &'static str) {
        use Through::{Itself, Pods, Startup, UnknownRules};
        match self {
            Self::Part => ("part", ""),
            Self::Removal(precedence) => precedence.words(),
            Self::Namespace => ("namespace", "its namespace"),
            Self::Definition => ("definition", "defines its kind"),
            Self::Converts | Self::MayConvert => ("conversion", "converts its kind"),
            Self::Serves => ("api-service", "serves its kind"),
            Self::Intercepts(Itself) => ("intercepted", "intercepts it"),
            Self::Intercepts(Pods) => ("pods-intercepted", "intercepts its pods"),
            Self::Intercepts(Startup) => ("pods-intercepted", "intercepts its start"),
            Self::Intercepts(UnknownRules) => (
                "rules-unknown",
                "may intercept it, by rules not yet written",
            ),
            Self::Reference => ("reference", "it depends on this"),
            Self::DependsOn => ("depends-on", "its depends-on annotation names this"),
            Self::Account => ("account", "its pods run with this"),
            Self::Produces => ("issuer", "writes something that it uses"),
            Self::Read | Self::Readable => ("read", "it may read this through the API"),
            Self::Address => ("address", "it is given an address that leads to this"),
            Self::Server => ("server", "answers its calls"),
            Self::Registration => ("registration", "registers it"),
            Self::Completes => ("injector", "provides its caBundle, rules or registration"),
            Self::Patched => ("patched", "it may patch this"),
            Self::Policy => ("policy", "configures a webhook that would see it"),
            Self::Called => ("called", "its webhooks call this"),
            Self::GoesAhead { .. } => (
                "goes-ahead",
                "a webhook needs this, so it goes ahead unchecked",
            ),
        }
    }
}
