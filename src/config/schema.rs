//! Every key that the configuration has, so that an unknown one gets a useful suggestion.

/// Each table and its keys. `""` is the top of the file.
pub const SECTIONS: &[(&str, &[&str])] = &[
    (
        "",
        &[
            "state_dir",
            "cluster",
            "node",
            "labels",
            "annotations",
            "taints",
            "resources",
            "endpoint",
            "join",
            "logs",
            "hardware",
            "features",
            "label_commands",
            "kernel",
            "checks",
            "registry",
            "controller",
            "hosts",
        ],
    ),
    ("cluster", &["kubeconfig"]),
    ("node", &["name", "mode", "addresses", "resync", "recreate", "provider_id"]),
    ("taints", &["key", "value", "effect", "registration_only"]),
    (
        "endpoint",
        &["enabled", "listen", "client_ca", "certificate", "private_key", "request_certificate"],
    ),
    ("join", &["server", "token", "token_file", "ca_cert_hash", "ca_file"]),
    ("logs", &["units"]),
    ("hardware", &["disable"]),
    ("features", &["dirs"]),
    ("label_commands", &["command", "interval", "timeout", "keep"]),
    ("kernel", &["watch", "log"]),
    (
        "checks",
        &[
            "condition",
            "command",
            "unit",
            "tcp",
            "http",
            "mount",
            "path",
            "kernel_log",
            "interval",
            "timeout",
            "failures",
            "successes",
            "exit_codes",
            "writable",
            "min_free",
        ],
    ),
    ("registry", &["listen", "names"]),
    ("controller", &["kubeconfig", "prune"]),
    (
        "hosts",
        &[
            "name",
            "address",
            "tcp",
            "http",
            "labels",
            "annotations",
            "provider_id",
            "interval",
            "timeout",
            "failures",
            "successes",
        ],
    ),
];

/// Whether `key` is one that the top level of a file may have.
pub fn is_top_level(key: &str) -> bool {
    keys_of("").contains(&key)
}

fn keys_of(section: &str) -> &'static [&'static str] {
    SECTIONS.iter().find(|(name, _)| *name == section).map_or(&[], |(_, keys)| keys)
}

pub fn is_table_list(key: &str) -> bool {
    ["taints", "label_commands", "checks", "hosts"].contains(&key)
}

/// The error is the fix.
pub fn check(section: &str, key: &str) -> Result<(), String> {
    let known = keys_of(section);
    if known.contains(&key) {
        return Ok(());
    }
    let home = SECTIONS.iter().find(|(_, keys)| keys.contains(&key));
    Err(match (closest(key, known), home) {
        (Some(close), _) => format!("Did you mean {close}?"),
        (None, Some(("", _))) => format!("Move {key} to the top level of the file."),
        (None, Some((home, _))) => format!("It belongs under [{home}]."),
        (None, None) => format!("The keys here are {}.", known.join(", ")),
    })
}

fn closest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(64).collect();
    let scored = known.iter().map(|known| (strsim::jaro_winkler(&word, known), *known));
    scored.filter(|(score, _)| *score > 0.84).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}
