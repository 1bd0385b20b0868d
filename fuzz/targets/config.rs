//! Any text, as a file and a drop-in, gives each service its configuration or an error.

#![no_main]

use hostlet::config::{AgentConfig, ControllerConfig, Files, RegistryConfig};

libfuzzer_sys::fuzz_target!(|text: &str| {
    // A form feed starts the drop-in.
    let files = Files::of(&text.splitn(2, '\x0c').collect::<Vec<_>>());
    let errors = [
        files.parse::<AgentConfig>().err(),
        files.parse::<ControllerConfig>().err(),
        files.parse::<RegistryConfig>().err(),
    ];
    for error in errors.iter().flatten() {
        assert!(!error.to_string().is_empty());
    }
});
