//! Which objects a get, list or watch is about, and the form in which it wants them.

use std::{
    ops::Bound,
    sync::{Arc, OnceLock, Weak},
};

use super::{
    collection::Collection,
    kind::Kind,
    request::Request,
    status::{Result, Status},
    store::Store,
    stored::{Key, Stored},
    table,
};
use crate::model::selector::{Requirement, Selector};

/// What the rows of a Table carry beside their cells.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Include {
    Nothing,
    Metadata,
    Object,
}

#[derive(Debug, Clone, Copy)]
enum Field {
    Name,
    Namespace,
    /// An index into the kind's selectable fields.
    Selectable(usize),
}

pub struct View {
    pub kind: &'static Kind,
    namespace: String,
    /// Empty unless it is about one name only.
    name: String,
    /// Set if the caller may read only its own objects.
    owner: Option<String>,
    labels: Selector,
    fields: Vec<(Field, Requirement)>,
    table: Option<Include>,
}

/// One object as it was when a list began. It keeps no old version in memory.
pub struct Candidate {
    key: Arc<Key>,
    stored: Weak<Stored>,
}

impl Candidate {
    /// If its reader is so slow that the history has moved on, this gives the newest version.
    pub fn resolve(&self, store: &Store, kind: &Kind) -> Option<Arc<Stored>> {
        self.stored.upgrade().or_else(|| store.get(kind, &self.key))
    }
}

impl View {
    pub fn of(request: &Request, kind: &'static Kind, owner: Option<String>) -> Result<Self> {
        let field = |requirement: &Requirement| {
            let field = match requirement.key.as_str() {
                "metadata.name" => Field::Name,
                "metadata.namespace" => Field::Namespace,
                path => {
                    let index = kind.selectable.iter().position(|known| known.path == path);
                    let unsupported =
                        || Status::bad_request(format!("field label not supported: {path}"));
                    Field::Selectable(index.ok_or_else(unsupported)?)
                }
            };
            Ok((field, requirement.clone()))
        };
        let include = match request.parameter("includeObject") {
            "None" => Include::Nothing,
            "Object" => Include::Object,
            _ => Include::Metadata,
        };
        let mut fields: Vec<_> =
            request.fields.match_expressions.iter().map(field).collect::<Result<_>>()?;
        fields.shrink_to_fit();
        Ok(Self {
            kind,
            namespace: request.asked.namespace.clone(),
            name: request.asked.name.clone(),
            owner,
            labels: request.labels.clone(),
            fields,
            table: if request.wants_table() { Some(include) } else { None },
        })
    }

    pub fn only_name(&self) -> Option<&str> {
        if self.name.is_empty() { None } else { Some(&self.name) }
    }

    pub fn is_table(&self) -> bool {
        self.table.is_some()
    }

    /// Never parses the object.
    pub fn includes(&self, stored: &Stored) -> bool {
        let accepts = |(field, requirement): &(Field, Requirement)| {
            requirement.accepts(Some(match *field {
                Field::Name => &stored.key.name,
                Field::Namespace => &stored.key.namespace,
                Field::Selectable(index) => &stored.fields[index],
            }))
        };
        (self.namespace.is_empty() || self.namespace == stored.key.namespace)
            && self.only_name().is_none_or(|name| name == stored.key.name)
            && self.owner.as_deref().is_none_or(|owner| Some(owner) == stored.owner.as_deref())
            && self.fields.iter().all(accepts)
            && self.labels.matches(|key| stored.label(key))
    }

    /// The objects after `after` among which it finds the first `wanted` that it includes.
    pub fn candidates(
        &self,
        collection: &Collection,
        after: Option<&Key>,
        wanted: usize,
    ) -> Vec<Candidate> {
        let candidate = |stored: &Arc<Stored>| Candidate {
            key: stored.key.clone(),
            stored: Arc::downgrade(stored),
        };
        let objects = collection.objects();
        let spans_namespaces = self.kind.namespaced && self.namespace.is_empty();
        if let (Some(name), None, false) = (self.only_name(), after, spans_namespaces) {
            return objects
                .get(&Key::new(&self.namespace, name))
                .map(candidate)
                .into_iter()
                .collect();
        }
        let includes_all = self.namespace.is_empty()
            && self.name.is_empty()
            && self.owner.is_none()
            && self.fields.is_empty()
            && self.labels.match_expressions.is_empty();
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let rest = objects.range::<Key, _>((start, Bound::Unbounded));
        let count = if includes_all { wanted } else { usize::MAX };
        let mut candidates = Vec::with_capacity(count.min(objects.len()));
        candidates.extend(rest.take(count).map(|(_, stored)| candidate(stored)));
        candidates.shrink_to_fit();
        candidates
    }

    /// Appends an item of a list, or a row of a Table. `cells` keeps the row's cells for others.
    pub fn write_item(&self, out: &mut Vec<u8>, stored: &Stored, cells: &OnceLock<String>) {
        let Some(include) = self.table else { return out.extend_from_slice(&stored.json) };
        let cells =
            cells.get_or_init(|| table::cells(self.kind.columns, &stored.parse()).to_string());
        out.extend(br#"{"cells":"#);
        out.extend(cells.as_bytes());
        out.extend(br#","object":"#);
        match include {
            Include::Nothing => out.extend(b"null"),
            Include::Object => out.extend_from_slice(&stored.json),
            Include::Metadata => {
                out.extend(br#"{"kind":"PartialObjectMetadata","#);
                out.extend(br#""apiVersion":"meta.k8s.io/v1","metadata":"#);
                out.extend(stored.metadata_json());
                out.push(b'}');
            }
        }
        out.push(b'}');
    }

    /// Appends the start of a list or a Table, up to the bracket that opens its items.
    pub fn write_list_start(&self, out: &mut Vec<u8>) {
        let start = if self.is_table() {
            let columns = table::definitions(self.kind.columns);
            let kind = r#""kind":"Table","apiVersion":"meta.k8s.io/v1""#;
            format!(r#"{{{kind},"columnDefinitions":{columns},"rows":["#)
        } else {
            let name = self.kind.name;
            let version = self.kind.api_version();
            format!(r#"{{"kind":"{name}List","apiVersion":"{version}","items":["#)
        };
        out.extend(start.as_bytes());
    }

    /// Appends one object by itself, or a Table of it.
    pub fn write_object(&self, out: &mut Vec<u8>, stored: &Stored, cells: &OnceLock<String>) {
        if !self.is_table() {
            return self.write_item(out, stored, cells);
        }
        self.write_list_start(out);
        self.write_item(out, stored, cells);
        out.extend(
            format!(r#"],"metadata":{{"resourceVersion":"{}"}}}}"#, stored.version).as_bytes(),
        );
    }
}
