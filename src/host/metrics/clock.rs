//! The time, and how well the kernel keeps it.

use std::io;

use jiff::{Timestamp, tz::TimeZone};

use crate::{
    host::{host_fs::HostFs, peephole::Request},
    runtime::exposition::Exposition,
};

pub fn time(host: &HostFs, out: &mut Exposition) -> io::Result<()> {
    let now = Timestamp::now();
    out.single("node_time_seconds", "The host's time.", now.as_duration().as_secs_f64());
    let zone = std::fs::read(host.path().join("etc/localtime")).ok();
    let zone = zone.and_then(|data| TimeZone::tzif("local", &data).ok()).unwrap_or(TimeZone::UTC);
    let local = zone.to_offset_info(now);
    out.family("node_time_zone_offset_seconds", "The local time's offset from UTC.")
        .with(&[("time_zone", local.abbreviation())], local.offset().seconds());

    let sources = host.under("sys/devices/system/clocksource/clocksource0");
    for which in ["available", "current"] {
        let names = sources.read(&format!("{which}_clocksource"))?;
        let name = format!("node_time_clocksource_{which}_info");
        let mut family = out.family(&name, "A source of time.");
        for source in names.split_ascii_whitespace() {
            family.with(&[("clocksource", source), ("device", "0")], 1);
        }
    }
    Ok(())
}

pub fn timex(_: &HostFs, out: &mut Exposition) -> io::Result<()> {
    io::read_to_string(Request::Clock.open()?).map(|text| out.append(&text))
}
