//! The paths, and the right that each needs. One value decides both, so they cannot disagree.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Health,
    Pods,
}

impl Route {
    pub fn of(path: &str) -> Option<Self> {
        Some(match path.strip_suffix('/').unwrap_or(path) {
            "/healthz" => Self::Health,
            "/pods" | "/runningpods" => Self::Pods,
            _ => return None,
        })
    }

    /// The subresources of `nodes`, any one of which is enough. They are the kubelet's.
    pub fn subresources(self) -> &'static [&'static str] {
        match self {
            Self::Health => &["healthz", "proxy"],
            Self::Pods => &["pods", "proxy"],
        }
    }
}
