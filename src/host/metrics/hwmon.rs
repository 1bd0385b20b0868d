//! Temperatures, voltages, fans and the like, from /sys/class/hwmon.

use std::{collections::BTreeMap, io};

use super::number;
use crate::{
    host::host_fs::HostFs,
    runtime::exposition::{Exposition, Labels},
};

const KINDS: [&str; 10] =
    ["in", "cpu", "fan", "pwm", "temp", "curr", "power", "energy", "humidity", "intrusion"];

pub fn collect(host: &HostFs, out: &mut Exposition) -> io::Result<()> {
    let class = host.under("sys/class/hwmon");
    let mut families: BTreeMap<String, BTreeMap<Labels, f64>> = BTreeMap::new();
    let mut add = |name: &str, labels: &[(&str, &str)], value| {
        families.entry(format!("node_hwmon_{name}")).or_default().insert(Labels::of(labels), value);
    };
    for entry in class.list("")? {
        let folder = class.under(&entry);
        let name = folder.value::<String>("name").map(|name| slug(&name));
        let chip = device(&folder).or(name.clone()).unwrap_or(entry);
        if let Some(name) = &name {
            add("chip_names", &[("chip", &chip), ("chip_name", name)], 1.0);
        }
        // Older drivers keep their files with the device.
        for folder in [folder.under("device"), folder] {
            let files = folder.list("").unwrap_or_default();
            for file in &files {
                let (sensor, property) = file.split_once('_').unwrap_or((file, ""));
                let kind = sensor.trim_end_matches(|c: char| c.is_ascii_digit());
                let wanted = kind != sensor && KINDS.contains(&kind);
                let Some(text) = wanted.then(|| folder.value::<String>(file)).flatten() else {
                    continue;
                };
                if property == "label" {
                    add(
                        "sensor_label",
                        &[("chip", &chip), ("label", &text), ("sensor", sensor)],
                        1.0,
                    );
                } else if let Some(value) = number(&text) {
                    let is_reading =
                        property == "input" && !files.iter().any(|file| file == sensor);
                    let (unit, scale) = unit(kind, property);
                    let name = [kind, &slug(if is_reading { "" } else { property }), unit]
                        .join("_")
                        .replace("__", "_");
                    add(
                        name.trim_end_matches('_'),
                        &[("chip", &chip), ("sensor", sensor)],
                        value * scale,
                    );
                }
            }
        }
    }
    for (name, samples) in &families {
        let mut family = out.family(name, "From a hardware monitor.");
        for (labels, value) in samples {
            family.sample(labels, value);
        }
    }
    Ok(())
}

/// The chip's place on its bus, which outlasts a reboot as the number in `hwmonN` does not.
fn device(folder: &HostFs) -> Option<String> {
    let path = folder.path().join("device").canonicalize().ok()?;
    let mut parts = path.iter().rev().map(|part| slug(&part.to_string_lossy()));
    let device = parts.next()?;
    let bus = parts.next()?;
    Some(format!("{bus}_{device}"))
}

fn slug(text: &str) -> String {
    let other = |c: char| !c.is_ascii_alphanumeric() && c != ':';
    text.to_lowercase().replace(other, "_").trim_matches('_').to_owned()
}

/// The unit in a metric's name, and the size in it of the file's own unit.
fn unit(kind: &str, property: &str) -> (&'static str, f64) {
    match (kind, property) {
        (_, "fault" | "alarm") | ("temp", "type") => ("", 1.0),
        (_, "beep") => ("enabled", 1.0),
        ("in" | "cpu", _) => ("volts", 1e-3),
        ("temp", _) => ("celsius", 1e-3),
        ("curr", _) => ("amps", 1e-3),
        ("energy", _) => ("joule_total", 1e-6),
        ("power", "accuracy") | ("humidity", _) => ("", 1e-6),
        ("power", _) if property.starts_with("average_interval") => ("seconds", 1e-3),
        ("power", _) => ("watt", 1e-6),
        ("fan", "input" | "min" | "max" | "target") => ("rpm", 1.0),
        _ => ("", 1.0),
    }
}
