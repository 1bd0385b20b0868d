//! What a cluster needs for the controller, in YAML.

pub const DEFINITION: &str = include_str!("../../packaging/controller/crd.yaml");
pub const RIGHTS: &str = include_str!("../../packaging/controller/rbac.yaml");
pub const RIGHTS_FOR_HOSTS: &str = include_str!("../../packaging/controller/rbac-hosts.yaml");
pub const RIGHT_TO_PRUNE: &str = include_str!("../../packaging/controller/rbac-prune.yaml");
