//! The small parsers that are hostlet's own, for the fuzz tests here and the targets in `fuzz/`.

use hostlet::{
    model::{
        check::Target,
        node::Node,
        nodeset::Spec,
        quantity::Quantity,
        selector::Selector,
        token::{JoinToken, Token},
        unit::Unit,
    },
    plan::{kernel, label_file, record::Record},
};
use jiff::Timestamp;

/// A sample, and a parser that says whether it took the text.
type Case = (&'static str, fn(&str) -> bool);

pub const PARSERS: [Case; 11] = [
    (
        "K100123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef::abcdef.0123456789abcdef",
        |text| matches!(text.parse(), Ok(JoinToken::K3s { .. })),
    ),
    ("a.b/c in (x, y),!d,e>3,f!=g", |text| {
        Selector::of_labels(text).inspect(|s| _ = s.matches(|_| Some("4"))).is_some()
    }),
    ("1.5Gi", |text| Quantity::whole(text).is_some()),
    (" abcdef.0123456789abcdef ", |text| {
        text.parse::<Token>().is_ok_and(|token| token.id().len() == 6)
    }),
    ("postgresql@14.service", |text| text.parse::<Unit>().is_ok()),
    ("https://[::1]:80/up", |text| Target::http(text).is_some()),
    ("db:5432", |text| Target::tcp(text, "").is_some()),
    ("# +expiry-time=2030-01-01T00:00:00Z\na.b/c=d\ne", |text| {
        label_file::read(text, label_file::Dialect::FeatureFile, Timestamp::UNIX_EPOCH)
            .faults
            .is_empty()
    }),
    ("3,12,345,-;XFS (dm-0): Shutting down filesystem", |text| {
        kernel::Line::parse(text)
            .is_some_and(|line| kernel::Faults::default().read(line.message, Timestamp::MAX))
    }),
    (r#"{"version":1,"sources":{"file /a":["label a","taint b:NoSchedule"]}}"#, |text| {
        let mut node = Node::default();
        node.metadata.annotations.insert(hostlet::plan::record::ANNOTATION.into(), text.into());
        Record::read(&node).is_some()
    }),
    (
        r#"{"selector":{"matchLabels":{"a":"b"}},"replicas":2,"template":{"taints":[{"key":"a","effect":"NoSchedule"}]}}"#,
        |text| serde_json::from_str(text).is_ok_and(|spec| Spec::read(&spec).is_ok()),
    ),
];
