//! The next Lease to write.

use jiff::{SignedDuration, Timestamp};

use crate::model::{
    lease::{self, Lease, LeaseSpec},
    meta::{Metadata, Reference},
};

/// `current` renewed by `holder` for `node`.
///
/// The node controller ignores a renewTime that is not above the last one it saw, so the time
/// rises past both the stored one and `last_sent` even if the clock has stepped back.
pub fn renewed(
    current: Option<&Lease>,
    node: &Reference,
    holder: &str,
    last_sent: Option<Timestamp>,
    now: Timestamp,
) -> Lease {
    let floor = current.and_then(|lease| lease.spec.renew_time).max(last_sent);
    let next = floor.and_then(|time| time.checked_add(SignedDuration::from_micros(1)).ok());
    let metadata = Metadata {
        namespace: lease::NODE_NAMESPACE.into(),
        owner_references: vec![node.clone()],
        ..current.map_or_else(|| Metadata::named(&node.name), |lease| lease.metadata.clone())
    };
    let spec = LeaseSpec {
        holder_identity: holder.into(),
        lease_duration_seconds: lease::DURATION.as_secs().cast_signed(),
        renew_time: next.max(Some(now)),
    };
    Lease { metadata, spec }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renew_time_rises_however_the_clock_steps() {
        let mut rng = fastrand::Rng::with_seed(3);
        let node = Metadata::named("n").reference("Node");
        let mut stored = None;
        let mut last = None;
        for _ in 0..1000 {
            let now = Timestamp::from_nanosecond(rng.i128(0..1 << 50)).unwrap();
            // A restart forgets what was sent; a deletion loses what was stored.
            let (current, sent) = if rng.bool() { (stored.as_ref(), None) } else { (None, last) };
            let sent = serde_json::json!(renewed(current, &node, "me", sent, now));
            let lease: Lease = serde_json::from_value(sent).unwrap();
            assert!(lease.spec.renew_time > last);
            last = lease.spec.renew_time;
            stored = Some(lease);
        }
    }
}
