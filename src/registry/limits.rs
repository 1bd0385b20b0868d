//! What one identity may take of the registry, by its role. `docs/registry.md` states the same.

use std::time::Duration;

use super::policy::{self, ADMINS, JOINERS, SCRAPERS};
use crate::{model::user::User, runtime::timing::RateLimit};

/// The bytes in transit of all identities together, apart from administrators.
pub const SHARED_BYTES: usize = 256 << 20;
/// An identity may have this many bytes in transit even when the others have taken all the rest.
pub const GUARANTEED_BYTES: usize = 64 << 10;
/// A write counts once more for each time that it has this many bytes.
pub const WRITE_UNIT_BYTES: usize = 32 << 10;
/// Of a node's requests for its own Lease, which count towards no other limit.
pub const HEARTBEATS: Rate = Rate::per_second(100, 10);
/// Of a node's new objects that expire: Events and certificate requests.
pub const NODE_CREATIONS: Rate = Rate { burst: 100, interval: Duration::from_secs(10) };

#[derive(Debug, Clone, Copy)]
pub struct Rate {
    burst: u32,
    interval: Duration,
}

impl Rate {
    const fn per_second(burst: u32, rate: u64) -> Self {
        Self { burst, interval: Duration::from_micros(1_000_000 / rate) }
    }

    pub fn limit(self) -> RateLimit {
        RateLimit::new(self.burst, self.interval)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Admin,
    Node,
    Token,
    Scraper,
    /// Also any other user.
    Reader,
}

#[derive(Debug)]
pub struct Limits {
    pub connections: usize,
    /// Requests that have not been answered in full, watches included.
    pub open_requests: usize,
    /// Of bodies, answers and selectors.
    pub bytes_in_transit: usize,
    pub requests: Rate,
    pub writes: Rate,
    /// The bytes that it may own of each kind that has owners.
    pub quota: Option<usize>,
}

const READER: Limits = Limits {
    connections: 256,
    open_requests: 256,
    bytes_in_transit: 16 << 20,
    requests: Rate::per_second(2000, 500),
    writes: Rate::per_second(500, 10),
    quota: Some(1 << 20),
};
const NODE: Limits = Limits {
    connections: 16,
    open_requests: 64,
    bytes_in_transit: 8 << 20,
    requests: Rate::per_second(1000, 100),
    ..READER
};
const TOKEN: Limits = Limits {
    connections: 512,
    open_requests: 512,
    bytes_in_transit: 8 << 20,
    requests: Rate::per_second(4000, 100),
    writes: Rate::per_second(1000, 10),
    quota: Some(16 << 20),
};
const SCRAPER: Limits = Limits {
    connections: 512,
    open_requests: 1024,
    bytes_in_transit: 32 << 20,
    requests: Rate::per_second(10_000, 2000),
    ..READER
};
const ADMIN: Limits = Limits {
    connections: 1024,
    open_requests: 4096,
    bytes_in_transit: 128 << 20,
    requests: Rate::per_second(50_000, 20_000),
    writes: Rate::per_second(20_000, 5000),
    quota: None,
};

impl Role {
    pub fn of(user: &User) -> Self {
        if user.is_in(ADMINS) {
            Self::Admin
        } else if policy::node_of(user).is_some() {
            Self::Node
        } else if user.is_in(JOINERS) {
            Self::Token
        } else if user.is_in(SCRAPERS) {
            Self::Scraper
        } else {
            Self::Reader
        }
    }

    pub fn limits(self) -> &'static Limits {
        match self {
            Self::Admin => &ADMIN,
            Self::Node => &NODE,
            Self::Token => &TOKEN,
            Self::Scraper => &SCRAPER,
            Self::Reader => &READER,
        }
    }
}
