//! How well the kernel keeps time, as metrics.

use std::io;

use nix::libc;

use crate::runtime::exposition::Exposition;

#[expect(unsafe_code, reason = "nix and rustix have no adjtimex")]
fn adjtimex() -> io::Result<(libc::c_int, libc::timex)> {
    // SAFETY: timex is all integers, so zeros are valid. With `modes` zero, the call sets nothing.
    let (state, clock) = unsafe {
        let mut clock: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&raw mut clock), clock)
    };
    if state < 0 { Err(io::Error::last_os_error()) } else { Ok((state, clock)) }
}

pub fn read() -> io::Result<String> {
    /// Frequencies are parts per million, with a 16-bit fraction.
    const FREQUENCY: f64 = 65536e6;
    let (state, clock) = adjtimex()?;
    let mut out = Exposition::default();
    let second = if clock.status & libc::STA_NANO == 0 { 1e6 } else { 1e9 };
    for (name, value) in [
        ("sync_status", f64::from(state != libc::TIME_ERROR)),
        ("offset_seconds", clock.offset as f64 / second),
        ("frequency_adjustment_ratio", 1.0 + clock.freq as f64 / FREQUENCY),
        ("maxerror_seconds", clock.maxerror as f64 / 1e6),
        ("estimated_error_seconds", clock.esterror as f64 / 1e6),
        ("status", clock.status.into()),
        ("loop_time_constant", clock.constant as f64),
        ("tick_seconds", clock.tick as f64 / 1e6),
        ("pps_frequency_hertz", clock.ppsfreq as f64 / FREQUENCY),
        ("pps_jitter_seconds", clock.jitter as f64 / second),
        ("pps_shift_seconds", clock.shift.into()),
        ("pps_stability_hertz", clock.stabil as f64 / FREQUENCY),
        ("pps_jitter_total", clock.jitcnt as f64),
        ("pps_calibration_total", clock.calcnt as f64),
        ("pps_error_total", clock.errcnt as f64),
        ("pps_stability_exceeded_total", clock.stbcnt as f64),
        ("tai_offset_seconds", clock.tai.into()),
    ] {
        out.single(&format!("node_timex_{name}"), "A field of adjtimex(2).", value);
    }
    Ok(out.into_text())
}
