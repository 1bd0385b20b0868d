//! `[[checks]]` and `[[label_commands]]`.

use std::{collections::HashSet, path::PathBuf, time::Duration};

use super::item::{Item, Result, Section, Value};
use crate::{
    model::{check::*, quantity::Quantity, unit::Unit},
    plan::conditions::{PRESSURES, READY},
};

const MAX_CHECKS: usize = 256;
const MAX_LABEL_COMMANDS: usize = 64;
/// Keys that mean something only beside another.
const DEPENDENT: [(&str, &[&str]); 3] = [
    ("exit_codes", &["command"]),
    ("writable", &["mount", "path"]),
    ("min_free", &["mount", "path"]),
];

pub fn checks(root: &mut Section) -> Result<Vec<Check>> {
    let mut seen = HashSet::new();
    let check = |section: &Section| {
        let condition = section.required("condition", |item| match condition(item)? {
            name if seen.insert(name.clone()) => Ok(name),
            _ => Err(item.invalid("is another check's too", "Give each check its own condition.")),
        })?;
        Ok(Check { condition, probe: probe(section)?, schedule: schedule(section, 30, 1)? })
    };
    root.sections("checks", MAX_CHECKS)?.iter().map(check).collect()
}

pub fn label_commands(root: &mut Section) -> Result<Vec<LabelCommand>> {
    let read = |section: &Section| {
        let command = section.required("command", command_line)?;
        let program =
            command.program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let whole = format!("{}\0{}", command.program.display(), command.arguments.join("\0"));
        let digest = ring::digest::digest(&ring::digest::SHA256, whole.as_bytes());
        let name = format!("{program}#{}", hex::encode(&digest.as_ref()[..3]));
        let schedule = schedule(section, 60, 1)?;
        let keep = section.or("keep", Some(schedule.interval * 3), keep)?;
        Ok(LabelCommand { name, command, schedule, keep })
    };
    root.sections("label_commands", MAX_LABEL_COMMANDS)?.iter().map(read).collect()
}

fn keep(item: &Item) -> Result<Option<Duration>> {
    if item.text()?.eq_ignore_ascii_case("forever") {
        return Ok(None);
    }
    let time = item.duration(Duration::ZERO..=Duration::from_hours(365 * 24));
    time.map(Some)
        .map_err(|_| item.invalid("is not valid", "Use a time like \"3m\", or \"forever\"."))
}

/// `seconds` and `failures` are the defaults.
pub fn schedule(section: &Section, seconds: u64, failures: u32) -> Result<Schedule> {
    let time = |key, default| {
        section.or(key, Duration::from_secs(default), |item| {
            item.duration(Duration::from_millis(100)..=Duration::from_hours(24))
        })
    };
    let count = |key, default| {
        section.or(key, default, |item| {
            item.read("a number from 1 to 1000", |text| {
                text.parse().ok().filter(|n| (1..=1000).contains(n))
            })
        })
    };
    Ok(Schedule {
        interval: time("interval", seconds)?,
        timeout: time("timeout", 5)?,
        failures: count("failures", failures)?,
        successes: count("successes", 1)?,
    })
}

fn condition(item: &Item) -> Result<String> {
    let name = item.read("a name of letters and digits, like \"PostgresDown\"", |text| {
        ((1..=63).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric()))
            .then(|| text.to_owned())
    })?;
    let mut reserved = [READY, "NetworkUnavailable"].into_iter().chain(PRESSURES);
    if name.starts_with("Hostlet") || reserved.any(|own| own.eq_ignore_ascii_case(&name)) {
        return Err(item.invalid(
            "is Kubernetes' or hostlet's own",
            "Name the fault, as in \"PostgresDown\".",
        ));
    }
    Ok(name)
}

fn probe(section: &Section) -> Result<Probe> {
    for (key, kinds) in DEPENDENT {
        if !kinds.iter().any(|kind| section.has(kind)) {
            let cause = format!("it is only for a {} check", kinds.join(" or "));
            section.optional(key, |item| Err::<(), _>(item.error(cause, "Remove it.")))?;
        }
    }
    let exit_codes = section.or("exit_codes", ExitCodes::Plain, |item| {
        item.read("plain or npd", |text| {
            [("plain", ExitCodes::Plain), ("npd", ExitCodes::Npd)]
                .into_iter()
                .find(|named| named.0 == text)
                .map(|named| named.1)
        })
    })?;
    section.one_of([
        ("command", &|item| Ok(Probe::Command(command_line(item)?, exit_codes))),
        ("unit", &|item| item.name(Unit::RULE).map(Probe::Unit)),
        ("tcp", &|item| tcp(item, "localhost").map(Probe::Network)),
        ("http", &|item| http(item).map(Probe::Network)),
        ("mount", &|item| mount(item, section).map(Probe::Mount)),
        ("path", &|item| mount(item, section).map(Probe::Mount)),
        ("kernel_log", &|item| {
            item.name("a regular expression, in single quotes").map(Probe::KernelLog)
        }),
    ])
}

pub fn tcp(item: &Item, host: &str) -> Result<Target> {
    item.read("a port, or \"HOST:PORT\"", |text| Target::tcp(text, host))
}

/// The error does not quote it, since it may hold a password.
pub fn http(item: &Item) -> Result<Target> {
    Target::http(item.text()?).ok_or_else(|| {
        item.error(
            "it is not a URL that can be probed",
            "Use http:// or https://, with no user or password.",
        )
    })
}

fn mount(item: &Item, section: &Section) -> Result<MountRule> {
    let space = |text: &str| match text.strip_suffix('%') {
        Some(percent) => {
            percent.trim().parse().ok().filter(|percent| *percent <= 100).map(Space::Percent)
        }
        // A bare number could be either.
        None if text.parse::<u64>().is_ok_and(|number| number > 0) => None,
        None => (Quantity::whole(text)?.in_thousandths()? / 1000).try_into().ok().map(Space::Bytes),
    };
    let writable = section.or("writable", true, Item::flag)?;
    Ok(MountRule {
        path: item.read("a path from /", |text| text.starts_with('/').then(|| text.into()))?,
        must_be_mount_point: section.has("mount"),
        writable,
        min_free: section.or("min_free", Space::Percent(if writable { 5 } else { 0 }), |item| {
            item.read("a share like \"10%\", or a size like \"20Gi\"", space)
        })?,
    })
}

fn command_line(item: &Item) -> Result<CommandLine> {
    const FIX: &str =
        "No shell runs it, so write each word apart: [\"/usr/bin/pg_isready\", \"-q\"].";
    let mut words = item.each(|word| word.text().map(str::to_owned))?.into_iter();
    let program = words
        .next()
        .filter(|word| !word.is_empty())
        .ok_or_else(|| item.error("it is empty", FIX))?;
    let as_one_text = matches!(item.value, Value::Text(_)) || program.contains(" -");
    if as_one_text && program.contains(' ') {
        return Err(item.error("its program and arguments are in one string", FIX));
    }
    // A bare name is looked up on PATH.
    let folder = if program.contains('/') { item.origin.file.parent() } else { None };
    let program = folder.map_or_else(|| PathBuf::from(&program), |folder| folder.join(&program));
    Ok(CommandLine { program, arguments: words.collect() })
}
