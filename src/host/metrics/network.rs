//! Interfaces and sockets.

use std::io;

use super::words::{name_part, number};
use crate::{
    host::{
        host_fs::{HostFs, rows},
        units::page_size,
    },
    runtime::exposition::{Exposition, Labels, label_text},
};

const COLUMNS: [&str; 16] = [
    "receive_bytes",
    "receive_packets",
    "receive_errs",
    "receive_drop",
    "receive_fifo",
    "receive_frame",
    "receive_compressed",
    "receive_multicast",
    "transmit_bytes",
    "transmit_packets",
    "transmit_errs",
    "transmit_drop",
    "transmit_fifo",
    "transmit_colls",
    "transmit_carrier",
    "transmit_compressed",
];

/// Each interface, with the columns of /proc/net/dev.
pub fn interfaces(host: &HostFs) -> io::Result<Vec<(String, [u64; 16])>> {
    let interface = |line: &str| {
        let (name, columns) = line.rsplit_once(':')?;
        let numbers: Vec<u64> =
            columns.split_ascii_whitespace().filter_map(|word| word.parse().ok()).collect();
        Some((name.trim_ascii().to_owned(), numbers.try_into().ok()?))
    };
    Ok(label_text(&host.read_bytes("proc/net/dev")?).lines().filter_map(interface).collect())
}

pub fn traffic(host: &HostFs, out: &mut Exposition) -> io::Result<()> {
    let labelled = interfaces(host)?
        .into_iter()
        .map(|(name, columns)| (Labels::of(&[("device", &name)]), columns));
    let devices: Vec<_> = labelled.collect();
    for (index, column) in COLUMNS.iter().enumerate() {
        let name = format!("node_network_{column}_total");
        let mut family = out.family(&name, "A column of /proc/net/dev.");
        for (labels, columns) in &devices {
            family.sample(labels, columns[index]);
        }
    }
    Ok(())
}

pub fn sockets(host: &HostFs, out: &mut Exposition) -> io::Result<()> {
    const HELP: &str = "A field of /proc/net/sockstat.";
    let page = page_size() as f64;
    let table =
        host.read("proc/net/sockstat")? + &host.read("proc/net/sockstat6").unwrap_or_default();
    for row in rows(&table) {
        let Some((protocol, fields)) = row.split_first() else { continue };
        for &[key, value] in fields.as_chunks().0 {
            let name = format!("node_sockstat_{}_{key}", protocol.trim_end_matches(':'));
            let Some((name, value)) = name_part(&name).zip(number(value)) else { continue };
            out.single(name, HELP, value);
            if key == "mem" {
                out.single(&format!("{name}_bytes"), HELP, value * page);
            }
        }
    }
    Ok(())
}
