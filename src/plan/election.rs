//! Which copy of the controller leads.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::adoption::StalenessTimer;
use crate::model::lease::{Lease, LeaseSpec};

/// How long a leader may be silent before another takes over.
pub const TERM: Duration = Duration::from_secs(15);

/// Whether `me` may write `lease`. Only our own clock is believed.
pub fn is_open(lease: &Lease, me: &str, staleness: &mut StalenessTimer, now: Instant) -> bool {
    staleness.observe(lease.metadata.resource_version.clone(), now);
    ["", me].contains(&lease.spec.holder_identity.as_str()) || staleness.has_lasted(TERM)
}

/// An empty `holder` gives the Lease up.
pub fn held_by(lease: &Lease, holder: &str, now: Timestamp) -> Lease {
    let spec = LeaseSpec {
        holder_identity: holder.into(),
        lease_duration_seconds: TERM.as_secs().cast_signed(),
        renew_time: Some(now),
    };
    Lease { metadata: lease.metadata.clone(), spec }
}
