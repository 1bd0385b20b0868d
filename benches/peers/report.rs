//! Prints each figure as a row of a Markdown table, and draws the ratios.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

#[derive(Default)]
pub struct Report {
    missed: Vec<String>,
    /// What was measured, how many times better hostlet is, and the target.
    ratios: Vec<(String, f64, f64)>,
}

fn figure(value: f64, unit: &str) -> String {
    let digits = if value >= 100.0 || value.fract() == 0.0 {
        0
    } else if value >= 10.0 {
        1
    } else {
        2
    };
    format!("{value:.digits$} {unit}").trim_end().into()
}

impl Report {
    pub fn begin() -> Self {
        println!("| What | hostlet | Peer | Times better | Target |\n|---|--:|--:|--:|--:|");
        Self::default()
    }

    fn row(&mut self, what: &str, cells: [String; 4], met: bool) {
        println!("| {what} | {}{} |", cells.join(" | "), if met { "" } else { ", **missed**" });
        self.missed.extend((!met).then(|| what.into()));
    }

    /// Less is better, except of a rate, whose unit is `/s`.
    pub fn versus(&mut self, what: &str, unit: &str, [ours, peers]: [f64; 2], target: f64) {
        let ratio = if unit == "/s" { ours / peers } else { peers / ours };
        self.row(
            what,
            [
                figure(ours, unit),
                figure(peers, unit),
                format!("{ratio:.1}"),
                format!("{target} times"),
            ],
            ratio >= target,
        );
        self.ratios.extend((target > 1.0).then(|| (what.into(), ratio, target)));
    }

    pub fn at_most(&mut self, what: &str, unit: &str, ours: f64, peers: Option<f64>, limit: f64) {
        let peers = peers.map(|peers| figure(peers, unit)).unwrap_or_default();
        self.row(
            what,
            [figure(ours, unit), peers, String::new(), figure(limit, unit)],
            ours <= limit,
        );
    }

    pub fn note(&mut self, what: &str, unit: &str, ours: f64) {
        self.row(what, [figure(ours, unit), String::new(), String::new(), String::new()], true);
    }

    pub fn end(self) -> ExitCode {
        let chart = concat!(env!("CARGO_TARGET_TMPDIR"), "/performance.svg");
        std::fs::write(chart, self.chart()).unwrap();
        println!("\nThe chart is {chart}. Targets missed: {:?}", self.missed);
        ExitCode::from(u8::from(!self.missed.is_empty()))
    }

    fn chart(&self) -> String {
        let x = |ratio: f64| 330.0 + 170.0 * ratio.max(1.0).log10();
        let bar = |(index, (what, ratio, target)): (usize, &(String, f64, f64))| {
            let y = 40 + 24 * index;
            let colour = if ratio >= target { "#2a7f62" } else { "#c0392b" };
            format!(
                "<g transform='translate(0 {y})'><text x='322' y='13' \
                 text-anchor='end'>{}</text><rect x='330' width='{:.0}' height='17' \
                 fill='{colour}'/><path d='M{:.0} -2v21' stroke='#000'/><text x='{:.0}' \
                 y='13'>{ratio:.1}</text></g>\n",
                what.replace('`', ""),
                x(*ratio) - 330.0,
                x(*target),
                x(ratio.max(*target)) + 6.0,
            )
        };
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='780' height='{}' \
             font-family='sans-serif' font-size='13'>\n<rect width='100%' height='100%' \
             fill='#fff'/>\n<text x='330' y='22'>Times better than the peer (log scale; the line \
             is the target)</text>\n{}</svg>\n",
            52 + 24 * self.ratios.len(),
            self.ratios.iter().enumerate().map(bar).collect::<String>(),
        )
    }
}

pub fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// In milliseconds.
pub fn timed<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    work();
    ms(started.elapsed())
}

pub fn median(runs: usize, measure: impl FnMut(usize) -> f64) -> f64 {
    let mut figures: Vec<f64> = (0..runs).map(measure).collect();
    figures.sort_by(f64::total_cmp);
    figures[runs / 2]
}

/// A figure of /proc/PID/status.
pub fn megabytes(process: &crate::support::Process, key: &str) -> f64 {
    process.status_figure(key) as f64 * 1024.0 / 1e6
}
