//! The Lease that says a Node's agent is alive.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use super::meta::Metadata;

pub const NODE_NAMESPACE: &str = "kube-node-lease";
pub const RENEW_INTERVAL: Duration = Duration::from_secs(10);
/// How long a holder may be silent before another host may take its name.
pub const DURATION: Duration = Duration::from_secs(40);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: LeaseSpec,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaseSpec {
    pub holder_identity: String,
    pub lease_duration_seconds: i64,
    #[serde(serialize_with = "six_digits")]
    pub renew_time: Option<Timestamp>,
}

/// The API server refuses a MicroTime with any other number of fractional digits.
fn six_digits<S: Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| format!("{time:.6}")).serialize(serializer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_second_still_has_six_digits() {
        let spec = LeaseSpec { renew_time: Some(Timestamp::UNIX_EPOCH), ..LeaseSpec::default() };
        assert_eq!(serde_json::json!(spec)["renewTime"], "1970-01-01T00:00:00.000000Z");
    }
}
