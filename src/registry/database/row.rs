//! One object as the database holds it.

use hyper::body::Bytes;

/// With no `json`, it is deleted.
pub struct Row {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub version: u64,
    pub json: Option<Bytes>,
}
