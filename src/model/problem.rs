//! Something that is wrong, in the form that logs, `status` and conditions all show.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::text::one_line;

const MAX_TEXT: usize = 2048;

/// The kind of a problem. Users see these names in the journal, `status` and the metrics.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    // The configuration, and what it asks for.
    BadConfiguration,
    BadHostName,
    BadLabel,
    BadServingCertificate,
    LabelCommand,
    NoAddress,
    NoEndpoint,
    Refused,
    RestartNeeded,

    // Credentials and joining.
    BadCertificate,
    BadKubeconfig,
    BadProxy,
    BadServer,
    BadToken,
    CertificateDenied,
    CertificateExpired,
    CertificateExpiring,
    CertificatePending,
    ClockSkew,
    ClusterInfoChanged,
    Joining,
    Left,
    NoClusterInfo,
    NotConfigured,
    WrongHash,

    // The API server's answers.
    ApiUnavailable,
    Forbidden,
    Rejected,
    Unauthorized,
    UntrustedServer,

    // Whose Node it is.
    KubeletNode,
    NameTaken,
    NoKubelet,
    NoNode,
    NodeDeleted,
    NodeNotOurs,

    // The host.
    AlreadyRunning,
    HostUnreadable,
    LaterFormat,
    NoHostName,
    StateFolder,

    // The controller and the registry.
    Backup,
    Database,
    NoDefinition,
    NoPort,
    NoRegistry,
    NoToken,
    TooManyToPrune,
    UnknownName,

    // What `doctor` finds in a cluster.
    CloudController,
    Autoscaler,
    DaemonSet,
    EndpointUnreachable,
    Kindnet,
    TopologyHints,
    PodRanges,

    // A command's own trouble.
    NoAgent,
    Output,
    Peephole,
    Runtime,
    Signals,
    Timeout,
    Usage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// May pass by itself, like an API server restart.
    Transient,
    /// Needs a person.
    Blocking,
    /// Needs a person, and leaves part of the configuration unapplied: HostletSynced shows it.
    Unapplied,
}

impl Reason {
    fn severity(self) -> Severity {
        match self {
            Self::ApiUnavailable | Self::ClusterInfoChanged | Self::Joining | Self::NoNode => {
                Severity::Transient
            }
            Self::BadConfiguration
            | Self::BadLabel
            | Self::BadServingCertificate
            | Self::HostUnreadable
            | Self::LabelCommand
            | Self::NoAddress
            | Self::NoEndpoint
            | Self::Refused
            | Self::RestartNeeded => Severity::Unapplied,
            _ => Severity::Blocking,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub severity: Severity,
    pub reason: Reason,
    /// What is wrong, as a sentence without its full stop.
    pub cause: String,
    /// What a person can do about it.
    pub remedy: String,
}

impl Problem {
    pub fn new(reason: Reason, cause: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        Self {
            severity: reason.severity(),
            reason,
            cause: one_line(cause.as_ref().trim_end_matches('.'), MAX_TEXT),
            remedy: one_line(remedy.as_ref(), MAX_TEXT),
        }
    }

    /// The same cause and remedy, as a problem of another kind.
    pub fn with_reason(self, reason: Reason) -> Self {
        Self { severity: reason.severity(), reason, ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}", self.cause, self.remedy)
    }
}

impl std::error::Error for Problem {}
