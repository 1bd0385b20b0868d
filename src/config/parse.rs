//! Turns one file's TOML into [`Item`]s, and its syntax errors into advice.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use toml_parser::lexer::TokenKind;

use super::{
    error::{ConfigError, Origin},
    item::{Item, Value},
};

/// Tables whose keys are the user's own, where `a.b` is one key and not a table within a table.
const FREE_FORM: [&str; 3] = ["labels", "annotations", "resources"];

/// No key in the schema is over three levels deep. The parser and this module both recurse.
const MAX_DEPTH: usize = 32;
/// With the names of the tables above it. Each value stores its whole key, for error messages.
const MAX_KEY_BYTES: usize = 512;

struct Document<'a> {
    file: Arc<Path>,
    text: &'a str,
    line_ends: Vec<usize>,
}

pub fn fragment(file: &Path, text: &str) -> Result<Item, ConfigError> {
    let text = &text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let document = Document { file: file.into(), text, line_ends };
    if let Some(offset) = too_deep_at(text) {
        let cause = format!("it nests tables or lists over {MAX_DEPTH} levels deep");
        return Err(document.error(offset, cause, "Write [table] headers, and key = value lines."));
    }
    let table = DeTable::parse(text).map_err(|error| document.syntax_error(&error))?;
    document.item(Arc::default(), 0, Spanned::new(0..0, DeValue::Table(table.into_inner())))
}

pub fn state_dir(file: &Path, text: &str) -> Option<PathBuf> {
    if too_deep_at(text).is_some() {
        return None;
    }
    let (table, _errors) = DeTable::parse_recoverable(text);
    Some(file.parent()?.join(table.get_ref().get("state_dir")?.get_ref().as_str()?))
}

/// Where the nesting first passes the limit. Each open bracket and each dot of a key is a level.
fn too_deep_at(text: &str) -> Option<usize> {
    let mut depths_outside = Vec::new();
    let mut depth = 0;
    for token in toml_parser::Source::new(text).lex() {
        match token.kind() {
            TokenKind::Dot => depth += 1,
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => {
                depths_outside.push(depth);
                depth += 1;
            }
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                depth = depths_outside.pop().unwrap_or(0);
            }
            TokenKind::Newline if depths_outside.is_empty() => depth = 0,
            TokenKind::Comma => depth = depths_outside.last().map_or(0, |outside| outside + 1),
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Some(token.span().start());
        }
    }
    None
}

impl Document<'_> {
    fn error(&self, offset: usize, cause: String, fix: &str) -> ConfigError {
        ConfigError { origin: self.origin(offset), key: String::new(), cause, fix: fix.into() }
    }

    fn origin(&self, offset: usize) -> Origin {
        let line = self.line_ends.partition_point(|&end| end < offset) + 1;
        Origin { file: self.file.clone(), line: Some(line) }
    }

    fn item(&self, key: Arc<str>, at: usize, value: Spanned<DeValue>) -> Result<Item, ConfigError> {
        let written = self.text.get(value.span()).unwrap_or_default();
        let value = match value.into_inner() {
            DeValue::String(text) => Value::Text(text.into_owned()),
            DeValue::Array(values) => {
                let element = |value: Spanned<_>| self.item(key.clone(), value.span().start, value);
                Value::List(values.into_iter().map(element).collect::<Result<_, _>>()?)
            }
            DeValue::Table(table) => {
                let mut entries = BTreeMap::new();
                self.collect(&key, "", table, &mut entries)?;
                Value::Table(entries)
            }
            // As written, so that 1.10 stays "1.10".
            _ => Value::Text(written.to_owned()),
        };
        Ok(Item { origin: self.origin(at), key, value })
    }

    fn collect(
        &self,
        parent: &str,
        prefix: &str,
        table: DeTable,
        entries: &mut BTreeMap<String, Item>,
    ) -> Result<(), ConfigError> {
        let free_form = FREE_FORM.contains(&parent.rsplit('.').next().unwrap_or(parent));
        for (key, value) in table {
            let name = format!("{prefix}{}", key.get_ref());
            let span = value.span();
            if parent.len() + name.len() > MAX_KEY_BYTES {
                let cause = format!("a key has over {MAX_KEY_BYTES} bytes");
                return Err(self.error(key.span().start, cause, "Shorten it."));
            }
            match value.into_inner() {
                DeValue::Table(inner) if free_form && !inner.is_empty() => {
                    self.collect(parent, &format!("{name}."), inner, entries)?;
                }
                value => {
                    let path = if parent.is_empty() { &name } else { &format!("{parent}.{name}") };
                    let item = self.item(
                        path.as_str().into(),
                        key.span().start,
                        Spanned::new(span, value),
                    )?;
                    if let Some(twin) = entries.insert(name, item) {
                        return Err(twin.error("it is set twice in this file", "Remove one."));
                    }
                }
            }
        }
        Ok(())
    }

    /// Names the key but never quotes the line, which may hold a token.
    fn syntax_error(&self, error: &toml::de::Error) -> ConfigError {
        let offset = error.span().map_or(0, |span| span.start);
        let origin = self.origin(offset);
        let line = self.text.lines().nth(origin.line.unwrap_or(1) - 1).unwrap_or_default();
        let (key, value) = line.split_once('=').map_or(("", ""), |(k, v)| (k.trim(), v.trim()));
        let message = error.message();
        let fix = if line.contains(['“', '”', '‘', '’']) {
            "Use straight quotes (\"), not typographic ones.".to_owned()
        } else if line.contains('\u{a0}') {
            "Replace the no-break spaces on this line with ordinary ones.".to_owned()
        } else if line.contains('\r') {
            "Save it with LF or CRLF line ends.".to_owned()
        } else if message.contains("duplicate") {
            "Set each key, and open each [table], only once in a file.".to_owned()
        } else if !key.starts_with(['"', '\'']) && (key.contains('/') || message.contains("extend"))
        {
            format!("Put the key in quotes: \"{key}\" = ...")
        } else if !key.is_empty() && !value.starts_with(['"', '\'', '[', '{']) {
            format!("Put the value in quotes: {key} = \"...\"")
        } else {
            "Write TOML: [table] headers, and key = \"value\" lines.".to_owned()
        };
        ConfigError { origin, key: key.to_owned(), cause: message.to_owned(), fix }
    }
}
