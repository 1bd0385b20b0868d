//! The paths, and the right that each needs. One value decides both, so they cannot disagree.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Health,
    Pods,
    Config,
    Summary,
    Metrics,
    ResourceMetrics,
    CadvisorMetrics,
    /// Metrics that a kubelet has and hostlet has no use for.
    NoMetrics,
    Logs,
    LogFile,
    /// exec, attach and the others that act on a pod.
    Container,
}

impl Route {
    pub fn of(path: &str) -> Option<Self> {
        Some(match path.strip_suffix('/').unwrap_or(path) {
            "/healthz" => Self::Health,
            "/pods" | "/runningpods" => Self::Pods,
            "/configz" => Self::Config,
            "/stats/summary" => Self::Summary,
            "/metrics" => Self::Metrics,
            "/metrics/resource" => Self::ResourceMetrics,
            "/metrics/cadvisor" => Self::CadvisorMetrics,
            "/metrics/probes" | "/metrics/slis" => Self::NoMetrics,
            "/logs" => Self::Logs,
            path => match path.split('/').nth(1)? {
                "logs" => Self::LogFile,
                "exec" | "attach" | "portForward" | "run" | "containerLogs" => Self::Container,
                _ => return None,
            },
        })
    }

    /// The subresources of `nodes`, any one of which is enough. They are the kubelet's.
    pub fn subresources(self) -> &'static [&'static str] {
        match self {
            Self::Health => &["healthz", "proxy"],
            Self::Pods => &["pods", "proxy"],
            Self::Config => &["configz", "proxy"],
            Self::Summary => &["stats"],
            Self::Metrics | Self::ResourceMetrics | Self::CadvisorMetrics | Self::NoMetrics => {
                &["metrics"]
            }
            Self::Logs | Self::LogFile => &["log"],
            Self::Container => &["proxy"],
        }
    }
}
