//! Writes Prometheus' text format, version 0.0.4, which is what a kubelet serves.

use std::{
    borrow::Cow,
    fmt::{Display, Write},
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Debug, Default)]
pub struct Exposition(String);

/// One metric, whose samples the format wants together.
pub struct Family<'a> {
    text: &'a mut String,
    name: &'a str,
}

/// Labels, escaped once for all the samples that have them.
#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(String);

/// A name from the kernel as a label's value, which must be UTF-8. Different names stay different.
///
/// Each byte that is not UTF-8 becomes U+FFFD and two hex digits. So do the bytes of U+FFFD itself.
pub fn label_text(name: &[u8]) -> Cow<'_, str> {
    const MARK: char = char::REPLACEMENT_CHARACTER;
    if let Ok(text) = str::from_utf8(name)
        && !text.contains(MARK)
    {
        return text.into();
    }
    let escape =
        |bytes: &[u8]| -> String { bytes.iter().map(|byte| format!("{MARK}{byte:02x}")).collect() };
    let escaped_mark = escape(MARK.to_string().as_bytes());
    name.utf8_chunks()
        .map(|chunk| chunk.valid().replace(MARK, &escaped_mark) + &escape(chunk.invalid()))
        .collect()
}

impl Labels {
    pub fn of(pairs: &[(&str, &str)]) -> Self {
        let mut text = String::new();
        for (name, value) in pairs {
            text.extend([if text.is_empty() { "{" } else { "," }, name, "=\""]);
            for character in value.chars() {
                match character {
                    '\\' | '"' => text.extend(['\\', character]),
                    '\n' => text.push_str("\\n"),
                    _ => text.push(character),
                }
            }
            text.push('"');
        }
        if !text.is_empty() {
            text.push('}');
        }
        Self(text)
    }
}

impl Exposition {
    /// A name that ends in `_total` is a counter, and any other a gauge.
    pub fn family<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.typed(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help)
    }

    pub fn typed<'a>(&'a mut self, name: &'a str, kind: &str, help: &str) -> Family<'a> {
        self.0.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n"]);
        Family { text: &mut self.0, name }
    }

    /// A metric with one sample and no labels.
    pub fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help).sample(&Labels::default(), value);
    }

    /// Adds the text of another exposition.
    pub fn append(&mut self, text: &str) {
        self.0.push_str(text);
    }

    pub fn into_text(self) -> String {
        self.0
    }
}

impl Family<'_> {
    pub fn sample(&mut self, labels: &Labels, value: impl Display) -> &mut Self {
        self.text.extend([self.name, &labels.0, " "]);
        // A String takes any write.
        let _ = writeln!(self.text, "{value}");
        self
    }

    pub fn with(&mut self, labels: &[(&str, &str)], value: impl Display) -> &mut Self {
        self.sample(&Labels::of(labels), value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_names_get_different_labels() {
        assert_eq!(label_text("/données".as_bytes()), "/données");
        assert_eq!(label_text(b"/a\xff"), "/a\u{fffd}ff");
        let pieces: [&[u8]; 7] = [b"\xff", b"\xfe", b"\xef", b"\xbf\xbd", b"ff", b"ef", b"bf"];
        let mut rng = fastrand::Rng::with_seed(11);
        let mut names = std::collections::HashMap::new();
        for _ in 0..20_000 {
            let name: Vec<u8> =
                (0..rng.usize(..6)).flat_map(|_| rng.choice(pieces).unwrap()).copied().collect();
            let first = names.entry(label_text(&name).into_owned()).or_insert(name.clone());
            assert_eq!(*first, name);
        }
    }

    #[test]
    fn a_label_value_stays_text() {
        let mut metrics = Exposition::default();
        metrics.family("a_total", "Help.").with(&[("x", "\"} 1\nforged \\"), ("y", "")], 0.5);
        let sample = r#"a_total{x="\"} 1\nforged \\",y=""} 0.5"#;
        assert_eq!(
            metrics.into_text(),
            format!("# HELP a_total Help.\n# TYPE a_total counter\n{sample}\n")
        );
    }
}
