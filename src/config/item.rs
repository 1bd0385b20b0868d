//! A configuration value that knows where it was written, and typed ways to read it.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fmt::Display,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use jiff::SignedDuration;

use super::{
    error::{ConfigError, Origin},
    schema,
};
use crate::model::text::one_line;

pub type Result<T, E = ConfigError> = std::result::Result<T, E>;

type Parser<'a, T> = &'a dyn Fn(&Item) -> Result<T>;

#[derive(Debug)]
pub struct Item {
    pub origin: Origin,
    /// The dotted path from the top of the file.
    pub key: Arc<str>,
    pub value: Value,
}

#[derive(Debug)]
pub enum Value {
    /// Any single value, quoted or not. Its reader gives it a type, so `4` and `"4"` are alike.
    Text(String),
    List(Vec<Item>),
    Table(BTreeMap<String, Item>),
}

/// A table whose keys have been checked against the schema.
pub struct Section {
    /// Stands for the table itself in errors.
    pub header: Item,
    entries: BTreeMap<String, Item>,
}

impl Item {
    pub fn empty_table() -> Self {
        let origin = Origin { file: Path::new("").into(), line: None };
        Self { origin, key: Arc::default(), value: Value::Table(BTreeMap::new()) }
    }

    pub fn error(&self, cause: impl ToString, fix: impl ToString) -> ConfigError {
        let origin = self.origin.clone();
        let key = self.key.to_string();
        ConfigError { origin, key, cause: cause.to_string(), fix: fix.to_string() }
    }

    /// Drops the top-level keys that are in the schema and not in `keys`.
    pub fn retain(&mut self, keys: &[&str]) {
        if let Value::Table(entries) = &mut self.value {
            entries.retain(|key, _| keys.contains(&key.as_str()) || !schema::is_top_level(key));
        }
    }

    /// Tables merge by key and lists of tables append. Anything else is replaced.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        let is_table_list = schema::is_table_list(&self.key);
        match (&mut self.value, later.value) {
            (Value::Table(entries), Value::Table(more)) => {
                for (name, item) in more {
                    match entries.entry(name) {
                        Entry::Vacant(slot) => drop(slot.insert(item)),
                        Entry::Occupied(slot) => slot.into_mut().merge(item)?,
                    }
                }
            }
            (Value::List(items), Value::List(more)) if is_table_list => items.extend(more),
            (earlier, value) if is_table_list || matches!(earlier, Value::Table(_)) => {
                let cause = format!("it has another form in {}", self.origin.file.display());
                return Err(Self { value, ..later }.error(cause, "Write both the same way."));
            }
            (_, value) => *self = Self { value, ..later },
        }
        Ok(())
    }

    pub fn text(&self) -> Result<&str> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.error("it is a list or a table", "Give it one value, in quotes.")),
        }
    }

    /// An error that quotes the value.
    pub fn invalid(&self, why: impl Display, fix: impl ToString) -> ConfigError {
        self.error(format!("{:?} {why}", one_line(self.text().unwrap_or_default(), 80)), fix)
    }

    /// Reads the value with `parse`. `expected` completes "Use ...".
    pub fn read<T>(&self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        parse(self.text()?).ok_or_else(|| self.invalid("is not valid", format!("Use {expected}.")))
    }

    /// Reads one of the types of [`crate::model::names`].
    pub fn name<T: FromStr<Err: Display>>(&self, rule: &str) -> Result<T> {
        self.text()?.parse().map_err(|why| self.invalid(why, format!("Use {rule}.")))
    }

    pub fn flag(&self) -> Result<bool> {
        self.read("true or false", |text| text.parse().ok())
    }

    pub fn duration(&self, range: RangeInclusive<Duration>) -> Result<Duration> {
        let signed =
            |limit: &Duration| SignedDuration::try_from(*limit).unwrap_or(SignedDuration::MAX);
        let least = signed(range.start());
        let most = signed(range.end());
        self.read(
            &format!("a time with its unit, like \"30s\", from {least:#} to {most:#}"),
            |text| {
                let duration = Duration::try_from(text.parse::<SignedDuration>().ok()?).ok()?;
                range.contains(&duration).then_some(duration)
            },
        )
    }

    /// A relative path starts at the folder of the file that it is written in.
    pub fn path(&self) -> Result<PathBuf> {
        let folder = self.origin.file.parent().unwrap_or(Path::new(""));
        self.read("a path (~ is not expanded)", |text| {
            (!text.is_empty() && !text.starts_with('~')).then(|| folder.join(text))
        })
    }

    /// Reads each element. One value alone is a list of one.
    pub fn each<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        match &self.value {
            Value::List(items) => items.iter().map(read).collect(),
            _ => Ok(vec![read(self)?]),
        }
    }

    /// The entries of a table whose keys are the user's own. `limit` is how many there may be.
    pub fn entries(&self, limit: usize) -> Result<&BTreeMap<String, Self>> {
        match &self.value {
            Value::Table(entries) if entries.len() <= limit => Ok(entries),
            Value::Table(entries) => Err(self.too_many(entries.len(), limit)),
            _ => Err(self.not_a_table()),
        }
    }

    pub fn section(mut self) -> Result<Section> {
        let Value::Table(entries) = &mut self.value else { return Err(self.not_a_table()) };
        let entries = std::mem::take(entries);
        for (name, item) in &entries {
            schema::check(&self.key, name).map_err(|fix| item.error("unknown key", fix))?;
        }
        Ok(Section { header: self, entries })
    }

    fn not_a_table(&self) -> ConfigError {
        let key = &*self.key;
        let header = if schema::is_table_list(key) { &format!("[{key}]") } else { key };
        self.error("it has the wrong form", format!("Write [{header}], then key = value lines."))
    }

    fn too_many(&self, count: usize, limit: usize) -> ConfigError {
        self.error(format!("it has {count} entries, and the limit is {limit}"), "Remove some.")
    }
}

impl Section {
    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Item) -> Result<T>,
    ) -> Result<Option<T>> {
        self.entries.get(key).map(read).transpose()
    }

    pub fn or<T>(&self, key: &str, default: T, read: impl FnOnce(&Item) -> Result<T>) -> Result<T> {
        Ok(self.optional(key, read)?.unwrap_or(default))
    }

    pub fn required<T>(&self, key: &str, read: impl FnOnce(&Item) -> Result<T>) -> Result<T> {
        self.optional(key, read)?.ok_or_else(|| {
            self.header.error(format!("it has no {key}"), format!("Add {key} = ..."))
        })
    }

    pub fn list<T>(&self, key: &str, read: impl Fn(&Item) -> Result<T>) -> Result<Option<Vec<T>>> {
        self.optional(key, |item| item.each(read))
    }

    /// A value from a table that is another service's to judge. If it is wrong, it counts as absent.
    pub fn borrow<T>(
        &self,
        table: &str,
        key: &str,
        read: impl FnOnce(&Item) -> Result<T>,
    ) -> Option<T> {
        let entries = self.entries.get(table)?.entries(usize::MAX).ok()?;
        read(entries.get(key)?).ok()
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Reads whichever of `choices` is present. Exactly one must be.
    pub fn one_of<T, const N: usize>(&self, choices: [(&str, Parser<T>); N]) -> Result<T> {
        let mut present =
            choices.iter().filter_map(|(key, read)| Some((self.entries.get(*key)?, read)));
        let keys = choices.map(|(key, _)| key).join(", ");
        match (present.next(), present.next()) {
            (Some((item, read)), None) => read(item),
            (Some((first, _)), Some((item, _))) => {
                Err(item.error(format!("{} is set too", first.key), format!("Keep one of {keys}.")))
            }
            (None, _) => Err(self.header.error("it is incomplete", format!("Add one of {keys}."))),
        }
    }

    /// The table `[key]`, which is empty if it was not written.
    pub fn section(&mut self, key: &str) -> Result<Self> {
        self.entries.remove(key).unwrap_or_else(Item::empty_table).section()
    }

    /// The tables `[[key]]`.
    pub fn sections(&mut self, key: &str, limit: usize) -> Result<Vec<Self>> {
        let Some(item) = self.entries.remove(key) else { return Ok(Vec::new()) };
        match item.value {
            Value::List(ref items) if items.len() > limit => Err(item.too_many(items.len(), limit)),
            Value::List(items) => items.into_iter().map(Item::section).collect(),
            _ => Err(item.not_a_table()),
        }
    }
}
