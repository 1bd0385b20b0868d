//! Temperatures, voltages, fans and the like, from /sys/class/hwmon.

use std::{collections::BTreeMap, io, os::unix::ffi::OsStrExt};

use super::words::number;
use crate::{
    host::host_fs::HostFs,
    runtime::exposition::{Exposition, Labels, label_text},
};

const KINDS: [&str; 10] =
    ["in", "cpu", "fan", "pwm", "temp", "curr", "power", "energy", "humidity", "intrusion"];

pub fn collect(host: &HostFs, out: &mut Exposition) -> io::Result<()> {
    let class = host.under("sys/class/hwmon");
    let mut families: BTreeMap<String, BTreeMap<Labels, f64>> = BTreeMap::new();
    let mut add = |name: &str, labels: &[(&str, &str)], value| {
        families.entry(format!("node_hwmon_{name}")).or_default().insert(Labels::of(labels), value);
    };
    for Chip { folder, label: chip, name, .. } in chips(&class)? {
        if let Some(name) = &name {
            add("chip_names", &[("chip", &chip), ("chip_name", name)], 1.0);
        }
        // Older drivers keep their files with the device.
        for folder in [folder.under("device"), folder] {
            let files = folder.list("").unwrap_or_default();
            for file in files.iter().filter_map(|file| file.to_str()) {
                let (sensor, property) = file.split_once('_').unwrap_or((file, ""));
                let kind = sensor.trim_end_matches(|c: char| c.is_ascii_digit());
                if kind == sensor || !KINDS.contains(&kind) {
                    continue;
                }
                let Some(text) = folder.value::<String>(file) else { continue };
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

struct Chip {
    folder: HostFs,
    /// The `hwmonN` that the kernel gave it in this boot.
    entry: String,
    /// The value of its `chip` label.
    label: String,
    name: Option<String>,
}

fn chips(class: &HostFs) -> io::Result<Vec<Chip>> {
    let mut chips = Vec::new();
    for entry in class.list("")? {
        let folder = class.under(&entry);
        let entry = label_text(entry.as_bytes()).into_owned();
        let name = folder.value::<String>("name").map(|name| slug(&name));
        let label = device(&folder).or(name.clone()).unwrap_or(entry.clone());
        chips.push(Chip { folder, entry, label, name });
    }
    // One device may have several chips, and chips with no device may share a name.
    add_suffix_to_shared_labels(&mut chips, |chip| {
        chip.name.clone().filter(|name| *name != chip.label)
    });
    add_suffix_to_shared_labels(&mut chips, |chip| Some(chip.entry.clone()));
    Ok(chips)
}

fn add_suffix_to_shared_labels(chips: &mut [Chip], suffix: fn(&Chip) -> Option<String>) {
    let labels: Vec<String> = chips.iter().map(|chip| chip.label.clone()).collect();
    for chip in chips {
        let is_shared = labels.iter().filter(|label| **label == chip.label).count() > 1;
        if is_shared && let Some(suffix) = suffix(chip) {
            chip.label = format!("{}_{suffix}", chip.label);
        }
    }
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
