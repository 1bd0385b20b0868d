//! An object as the registry holds it: the JSON that is served, and what selectors need of it.
//! A parsed object would take many times the memory.

use std::{cmp::Ordering, ops::Range, sync::Arc};

use hyper::body::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::Instant;

use super::{field::text, kind::Kind};

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

#[derive(Debug, Clone)]
pub struct Stored {
    pub key: Arc<Key>,
    pub version: u64,
    pub json: Bytes,
    /// When it was written, or else when the registry started.
    pub since: Instant,
    /// The values of its kind's selectable fields, in their order.
    pub fields: Box<[String]>,
    /// Whose quota it counts towards.
    pub owner: Option<Box<str>>,
    /// Where these are in `json`.
    metadata: Range<usize>,
    labels: Range<usize>,
    version_digits: Range<usize>,
}

/// Appends `value` as JSON, and returns where it went.
fn append(json: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) -> Range<usize> {
    let start = json.len();
    // Neither a vector nor a JSON value can fail here.
    let _ = serde_json::to_writer(&mut *json, value);
    start..json.len()
}

fn append_name(json: &mut Vec<u8>, name: &str) {
    append(json, name);
    json.push(b':');
}

fn fields_except<'a>(
    object: &'a Value,
    except: &str,
) -> impl Iterator<Item = (&'a String, &'a Value)> {
    object.as_object().into_iter().flatten().filter(move |(name, _)| *name != except)
}

impl Stored {
    /// `object` is valid, and `version` takes the place of its resourceVersion.
    pub fn new(kind: &Kind, object: &Value, version: u64) -> Self {
        let mut json = vec![b'{'];
        for (name, value) in fields_except(object, "metadata") {
            append_name(&mut json, name);
            append(&mut json, value);
            json.push(b',');
        }
        append_name(&mut json, "metadata");
        let metadata = &object["metadata"];
        let metadata_start = json.len();
        let mut labels = 0..0;
        json.push(b'{');
        for (name, value) in fields_except(metadata, "resourceVersion") {
            append_name(&mut json, name);
            let place = append(&mut json, value);
            if name == "labels" {
                labels = place.start + 1..place.end - 1;
            }
            json.push(b',');
        }
        json.extend(br#""resourceVersion":""#);
        let version_digits = append(&mut json, &version);
        json.extend(br#""}}"#);
        Self {
            key: Arc::new(Key::new(text(&metadata["namespace"]), text(&metadata["name"]))),
            version,
            since: Instant::now(),
            fields: kind.selectable.iter().map(|field| field.read(object)).collect(),
            owner: kind.owner.as_ref().map(|field| field.read(object).into()),
            metadata: metadata_start..json.len() - 1,
            labels,
            version_digits,
            json: Bytes::copy_from_slice(&json),
        }
    }

    /// The same object, written now at `version`.
    pub fn at_version(&self, version: u64) -> Self {
        let digits = version.to_string();
        let Range { start, end } = self.version_digits;
        let json = [&self.json[..start], digits.as_bytes(), &self.json[end..]].concat();
        Self {
            version,
            since: Instant::now(),
            metadata: self.metadata.start..json.len() - 1,
            version_digits: start..start + digits.len(),
            json: json.into(),
            ..self.clone()
        }
    }

    /// Its bytes, apart from those of its version.
    pub fn size(&self) -> usize {
        self.json.len() - self.version_digits.len()
    }

    pub fn parse<T: DeserializeOwned + Default>(&self) -> T {
        serde_json::from_slice(&self.json).unwrap_or_default()
    }

    pub fn metadata_json(&self) -> &[u8] {
        &self.json[self.metadata.clone()]
    }

    /// A binary search of the JSON itself. Its labels are in the order of their keys, and a valid
    /// label has no comma, quote or escape.
    pub fn label(&self, key: &str) -> Option<&str> {
        let is_comma = |byte: &u8| *byte == b',';
        let mut labels = &self.json[self.labels.clone()];
        while !labels.is_empty() {
            let (left, right) = labels.split_at(labels.len() / 2);
            let start = left.iter().rposition(is_comma).map_or(0, |comma| comma + 1);
            let end = left.len() + right.iter().position(is_comma).unwrap_or(right.len());
            let mut quoted = labels[start..end].split(|byte| *byte == b'"');
            labels = match key.as_bytes().cmp(quoted.nth(1)?) {
                Ordering::Equal => return str::from_utf8(quoted.nth(1)?).ok(),
                Ordering::Less => &labels[..start.saturating_sub(1)],
                Ordering::Greater => labels.get(end + 1..)?,
            };
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::registry::field::entries;

    #[test]
    fn every_label_is_found_and_the_json_is_the_object() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut word = |least| -> String {
            let length = rng.usize(least..4);
            (0..length).filter_map(|_| rng.choice(['a', 'Z', '-', '.', '/', '0'])).collect()
        };
        for count in 0..60 {
            let labels: Value = (0..count).map(|_| (word(1), word(0))).collect();
            let metadata = json!({"name": "a", "labels": labels, "annotations": {"a": "\",\""}});
            let mut object = json!({"metadata": metadata, "spec": {}});
            let stored = Stored::new(&Kind::DEFAULT, &object, 0).at_version(12345).at_version(67);
            for key in
                entries(&labels).map(|(key, _)| key.to_owned()).chain((0..20).map(|_| word(1)))
            {
                assert_eq!(stored.label(&key), labels[&key].as_str(), "{key}");
            }
            object["metadata"]["resourceVersion"] = "67".into();
            assert_eq!(stored.parse::<Value>(), object);
            let metadata: Value = serde_json::from_slice(stored.metadata_json()).unwrap();
            assert_eq!(metadata, object["metadata"]);
        }
    }
}
