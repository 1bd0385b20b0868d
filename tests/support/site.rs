//! A server with a controller of its own.

use std::{
    ops::Deref,
    sync::{Mutex, MutexGuard},
};

use hostlet::cluster::paths::NODE_SETS;

use super::*;

pub enum Site {
    Registry(Registry),
    Kubernetes(Box<Kubernetes>, Mutex<Agent>),
}

impl Deref for Site {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        match self {
            Self::Registry(registry) => registry,
            Self::Kubernetes(cluster, _) => cluster,
        }
    }
}

impl Site {
    /// The controller has the rights that `hostlet manifests FLAGS` gives, and no others.
    pub fn on(cluster: Kubernetes, flags: &str) -> Self {
        cluster.kubectl(&format!("apply -f <({} manifests {flags})", binary()));
        let controller = Self::another_controller(&cluster);
        controller.wait_for_log("This controller leads");
        cluster.kubectl("wait --for=condition=Established crd/nodesets.hostlet.dev");
        Self::Kubernetes(Box::new(cluster), Mutex::new(controller))
    }

    pub fn another_controller(cluster: &Cluster) -> Agent {
        let mut controller = Agent::bare("controller");
        controller.write("hostlet.d/10.toml", "controller.kubeconfig = '../kubeconfig'");
        controller.connect(
            cluster,
            &cluster.url(),
            &cluster.authority.issue("hostlet-controller", "none", |_| {}),
        );
        controller.start_as("controller");
        controller
    }

    pub fn controller(&self) -> MutexGuard<'_, Agent> {
        match self {
            Self::Registry(registry) => registry.host(),
            Self::Kubernetes(_, controller) => hostlet::runtime::task::lock(controller),
        }
    }

    /// Kills the controller, and starts it again.
    pub fn restart(&self) {
        match self {
            Self::Registry(registry) => registry.restart(),
            Self::Kubernetes(..) => _ = self.controller().start_as("controller"),
        }
    }

    /// A Ready Node with no agent, labelled `pool=a`.
    pub fn add_node(&self, name: &str) {
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        self.admin.create(
            "/api/v1/nodes",
            json!({"metadata": {"name": name, "labels": {"pool": "a"}}, "status": status}),
        );
    }

    pub fn set_ready(&self, name: &str, ready: bool) {
        let ready = json!({
            "type": "Ready",
            "status": if ready { "True" } else { "Unknown" },
            "lastTransitionTime": jiff::Timestamp::now(),
        });
        self.admin.patch(
            &format!("/api/v1/nodes/{name}/status"),
            json!({"status": {"conditions": [ready]}}),
        );
    }

    pub fn add_set(&self, name: &str, spec: Value) {
        self.admin.create(
            NODE_SETS,
            json!({
                "apiVersion": "hostlet.dev/v1alpha1",
                "kind": "NodeSet",
                "metadata": {"name": name},
                "spec": spec,
            }),
        );
    }

    pub fn edit_set(&self, name: &str, spec: Value) {
        self.admin.patch(&format!("{NODE_SETS}/{name}"), json!({"spec": spec}));
    }

    /// Returns once its finalizer has let it go.
    pub fn delete_set(&self, name: &str) {
        self.admin.delete(&format!("{NODE_SETS}/{name}"));
        wait_until("the set to go", || self.admin.try_get(&format!("{NODE_SETS}/{name}")).is_err());
    }

    /// Waits for its status to be current, with this reason and these members.
    #[track_caller]
    pub fn wait_for_set(&self, name: &str, reason: &str, members: &[&str]) -> Value {
        wait_for(&format!("{name} to be {reason} with {members:?}"), SOON, || {
            let set = self.admin.try_get(&format!("{NODE_SETS}/{name}")).ok()?;
            let status = &set["status"];
            let none = json!([]);
            let current = status["observedGeneration"] == set["metadata"]["generation"];
            (current
                && status["conditions"][0]["reason"] == reason
                && *status.get("members").unwrap_or(&none) == json!(members))
            .then_some(set)
        })
    }

    /// The Nodes that `selector` matches.
    pub fn labelled(&self, selector: &str) -> Vec<String> {
        let list = self.admin.get(&format!("/api/v1/nodes?labelSelector={selector}"));
        list["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|node| node["metadata"]["name"].as_str().unwrap().to_owned())
            .collect()
    }
}

/// The spec of a set that gives `replicas` Ready Nodes of pool a this label.
pub fn spec_with_label(replicas: Option<u32>, key: &str, value: &str) -> Value {
    json!({
        "selector": {"matchLabels": {"pool": "a"}},
        "conditions": [{"type": "Ready", "status": "True"}],
        "replicas": replicas,
        "template": {"labels": {key: value}},
    })
}
