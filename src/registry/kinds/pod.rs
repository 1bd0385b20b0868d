//! Pods. There are none, but the agent and `kubectl describe node` ask for them.

use crate::registry::kind::{Kind, Selectable};

pub static PODS: Kind = Kind {
    name: "Pod",
    plural: "pods",
    short_names: &["po"],
    namespaced: true,
    selectable: &[Selectable::text("spec.nodeName"), Selectable::text("status.phase")],
    read_only: Some("this is a hostlet registry of Nodes: it runs no pods"),
    ..Kind::DEFAULT
};
