//! Tells a sound row from a damaged one, so that damage to one object spoils no list or backup.

use std::path::Path;

use serde_json::Value;

use super::{
    database::{Database, Row},
    field::{FieldError, require, text},
    kind::Kind,
    kinds, metadata,
};
use crate::model::{problem::Problem, text::one_line};

/// The row's object, in the form that is served. The error names the row and its damage.
pub fn read(row: &Row) -> Result<(&'static Kind, Value), String> {
    let describe = |damage: String| {
        let parts = [&row.kind, &row.namespace, &row.name];
        let path: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).cloned().collect();
        format!("{} ({})", one_line(&path.join("/"), 400), one_line(&damage, 200))
    };
    let kind = kinds::ALL.iter().find(|kind| kind.plural == row.kind);
    let kind = kind.ok_or_else(|| describe("there is no such kind".into()))?;
    let mut object = serde_json::from_slice(row.json.as_deref().unwrap_or_default())
        .map_err(|error| describe(format!("it is not JSON: {error}")))?;
    check(kind, row, &mut object)
        .map_err(|FieldError { field, why }| describe(format!("{field}: {why}")))?;
    Ok((kind, object))
}

fn check(kind: &Kind, row: &Row, object: &mut Value) -> Result<(), FieldError> {
    let mut unknown = Vec::new();
    kind.schema.conform(object, &mut unknown)?;
    if let Some(field) = unknown.first() {
        return Err(FieldError::new(field, "unknown field"));
    }
    let is_of_kind = object["kind"] == kind.name && object["apiVersion"] == kind.api_version();
    require(is_of_kind, "kind", "is not the row's")?;
    let metadata = &object["metadata"];
    let version = row.version.to_string();
    for (field, expected) in
        [("name", &row.name), ("namespace", &row.namespace), ("resourceVersion", &version)]
    {
        require(text(&metadata[field]) == expected, field, "is not the row's")?;
    }
    metadata::validate(metadata, None)
}

/// Returns the damaged rows, which the backup leaves out. Blocks.
pub fn back_up(database: &mut Database, to: &Path) -> Result<Vec<String>, Problem> {
    let mut damaged = Vec::new();
    database.back_up(to, |row| read(&row).map_err(|damage| damaged.push(damage)).is_ok())?;
    Ok(damaged)
}
