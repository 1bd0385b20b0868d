use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use super::*;
use crate::host::host_fs::fake;
use crate::host::units::ticks_per_second;

fn samples(collector: &mut Collector, start: &str) -> Vec<String> {
    collector.collect().lines().filter(|line| line.starts_with(start)).map(Into::into).collect()
}

#[test]
fn cpu_times_fall_only_when_the_cpu_is_plugged_in_anew() {
    let (host, folder) = fake(&[("proc/stat", "")]);
    let mut collector = Collector::new(host);
    let mut idle_and_iowait = |idle: u32, iowait: u32| {
        let ticks = |seconds: u32| f64::from(seconds) * ticks_per_second();
        let columns = format!("0 0 0 {} {} 0 0 0 0 0", ticks(idle), ticks(iowait));
        fs::write(folder.path().join("proc/stat"), format!("cpu  {columns}\ncpu0 {columns}\n"))
            .unwrap();
        let samples = samples(&mut collector, "node_cpu_seconds_total");
        [3, 4].map(|mode| samples[mode].rsplit(' ').next().unwrap().parse::<u32>().unwrap())
    };
    assert_eq!(idle_and_iowait(100, 50), [100, 50]);
    assert_eq!(idle_and_iowait(98, 40), [100, 50]);
    assert_eq!(idle_and_iowait(101, 49), [101, 50]);
    assert_eq!(idle_and_iowait(98, 7), [98, 7]);
}

#[test]
fn chips_of_one_name_each_keep_their_series() {
    let (host, _folder) = fake(&[
        ("sys/class/hwmon/hwmon0/name", "acpitz"),
        ("sys/class/hwmon/hwmon0/temp1_input", "1000"),
        ("sys/class/hwmon/hwmon1/name", "ACPITZ"),
        ("sys/class/hwmon/hwmon1/temp1_input", "2000"),
        ("sys/class/hwmon/hwmon2/name", "nvme"),
        ("sys/class/hwmon/hwmon2/temp1_input", "3000"),
    ]);
    assert_eq!(
        samples(&mut Collector::new(host), "node_hwmon_temp_celsius"),
        [
            r#"node_hwmon_temp_celsius{chip="acpitz_hwmon0",sensor="temp1"} 1"#,
            r#"node_hwmon_temp_celsius{chip="acpitz_hwmon1",sensor="temp1"} 2"#,
            r#"node_hwmon_temp_celsius{chip="nvme",sensor="temp1"} 3"#,
        ]
    );
}

#[test]
fn interfaces_that_differ_only_outside_ascii_each_keep_their_series() {
    let (host, folder) = fake(&[("proc/net/dev", "")]);
    let names: [&[u8]; 4] = [b"a", b"a\xfe", b"a\xff", "a\u{2003}".as_bytes()];
    let table = names.map(|name| [b"  ", name, b":", &b" 1".repeat(16), b"\n"].concat());
    fs::write(folder.path().join("proc/net/dev"), table.concat()).unwrap();
    let samples = samples(&mut Collector::new(host), "node_network_receive_bytes_total");
    assert_eq!(std::collections::BTreeSet::from_iter(samples).len(), names.len());
}

#[test]
fn a_folder_whose_name_is_not_utf_8_is_read() {
    let (host, folder) = fake(&[("sys/class/hwmon/a/name", "x"), ("sys/class/hwmon/a/in0", "5")]);
    let class = folder.path().join("sys/class/hwmon");
    fs::rename(class.join("a"), class.join(OsStr::from_bytes(b"\xff"))).unwrap();
    assert_eq!(samples(&mut Collector::new(host), "node_hwmon_in").len(), 1);
}
