//! What the registry needs to know about a kind of object. Each file in `kinds/` fills in one.

use std::time::Duration;

use serde_json::Value;

use super::{
    field::{FieldError, text},
    schema::Schema,
    signer::{SignError, Signer},
    table::{self, Column},
};
use crate::model::user::User;

pub const NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Subresource {
    Status,
    Scale,
    Approval,
    Proxy,
}

/// Who makes a write, and what it replaces.
pub struct Admission<'a> {
    pub user: &'a User,
    pub subresource: Option<Subresource>,
    /// `None` in a create.
    pub old: Option<&'a Value>,
}

pub type Sign = fn(&Signer, &mut Value) -> Result<(), SignError>;

/// The object of the same name that is deleted with its owner.
#[derive(Debug)]
pub struct Dependent {
    pub kind: &'static Kind,
    pub namespace: &'static str,
}

#[derive(Debug)]
pub struct Expiry {
    /// Counted from the object's last write.
    pub after: Duration,
    /// Whether an object that is older than `after` stays, given its JSON and its age.
    pub is_kept: fn(&[u8], Duration) -> bool,
}

#[derive(Debug)]
pub struct Kind {
    pub name: &'static str,
    pub plural: &'static str,
    pub short_names: &'static [&'static str],
    pub group: &'static str,
    pub version: &'static str,
    pub namespaced: bool,
    pub subresources: &'static [Subresource],
    /// What a field selector may name, beside the name and namespace.
    pub selectable: &'static [Selectable],
    /// How many objects there may be.
    pub capacity: usize,
    /// The size of one object.
    pub max_bytes: usize,
    pub schema: Schema,
    pub columns: &'static [Column],
    /// The field that names whose quota an object counts towards.
    pub owner: Option<Selectable>,
    /// Whether a node or a token reads only the objects that it owns.
    pub is_private: bool,
    /// What a token is shown of an object that it does not own, given its JSON.
    pub shown_to_tokens: fn(&[u8]) -> Option<Value>,
    /// The size of all objects together.
    pub total_bytes: usize,
    /// Whether a create of the first object replaces the stored JSON that has its name.
    pub supersedes: fn(&Value, &[u8]) -> bool,
    /// Why the kind takes no writes, if it takes none.
    pub read_only: Option<&'static str>,
    /// Whether a PUT creates an object that does not exist.
    pub create_on_update: bool,
    /// Whether a PUT must name the resourceVersion that it replaces.
    pub needs_version: bool,
    /// Whether it is a custom resource in Kubernetes. The types of such an object's spec and status
    /// are checked last, and a write to its status changes no metadata.
    pub is_custom: bool,
    pub expiry: Option<Expiry>,
    pub dependent: Option<Dependent>,
    /// Sets the fields that the server owns or defaults.
    pub admit: fn(&mut Value, &Admission),
    /// Kubernetes' NodeRestriction, for a write by the named node. The error completes the
    /// sentence "The node is not allowed to ...".
    pub restrict: fn(&str, &Value, &Admission) -> Result<(), String>,
    /// Takes the new object and the one that it replaces. Both conform to the schema.
    pub validate: fn(&Value, Option<&Value>) -> Result<(), FieldError>,
    /// Adds a certificate to a valid object that asks for one.
    pub sign: Option<Sign>,
    /// Whether a change from the second object to the first may be lost in a restart.
    pub is_renewal: Option<fn(&Value, &Value) -> bool>,
}

/// A field that a selector may name.
#[derive(Debug)]
pub struct Selectable {
    pub path: &'static str,
    /// What it counts as when it is absent.
    pub default: &'static str,
}

impl Selectable {
    pub const fn text(path: &'static str) -> Self {
        Self { path, default: "" }
    }

    pub fn read(&self, object: &Value) -> String {
        match self.path.split('.').fold(object, |value, part| &value[part]) {
            Value::Null => self.default.into(),
            Value::Bool(flag) => flag.to_string(),
            value => text(value).into(),
        }
    }
}

impl Kind {
    /// What a kind has unless it says otherwise.
    pub const DEFAULT: Self = Self {
        name: "",
        plural: "",
        short_names: &[],
        group: "",
        version: "v1",
        namespaced: false,
        subresources: &[],
        selectable: &[],
        capacity: 50_000,
        max_bytes: 16 << 10,
        schema: Schema::Object(&[]),
        columns: &[table::NAME, table::AGE],
        owner: None,
        is_private: false,
        shown_to_tokens: |_| None,
        total_bytes: 128 << 20,
        supersedes: |_, _| false,
        read_only: None,
        create_on_update: false,
        needs_version: false,
        is_custom: false,
        expiry: None,
        dependent: None,
        admit: |_, _| (),
        restrict: |_, _, _| Err("write this kind".into()),
        validate: |_, _| Ok(()),
        sign: None,
        is_renewal: None,
    };

    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.into()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }
}
