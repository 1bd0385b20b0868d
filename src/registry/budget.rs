//! Holds each identity to its [limits](super::limits): connections, requests, bytes and turns.
//!
//! The registry answers on one thread. An identity's requests take turns at it, and give way after
//! each [`SLICE`] of work, so a hundred of them delay the others no more than one does.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use hyper::{StatusCode, body::Bytes};
use tokio::{
    task::yield_now,
    time::{Instant, sleep},
};

use super::{
    authenticator::Credential,
    limits::{self, GUARANTEED_BYTES, Role, SHARED_BYTES, WRITE_UNIT_BYTES},
    status::{Result, Status},
};
use crate::{
    https::ConnectionHandle,
    model::user::User,
    runtime::{pool::Pool, task::lock, timing::RateLimit},
};

pub const SLICE: Duration = Duration::from_millis(1);
/// How often an answer that waits for room looks again.
const ROOM_CHECK_INTERVAL: Duration = Duration::from_millis(5);
const POOL_DEADLINE: Duration = Duration::from_secs(60);
/// By then every rate has refilled, so a new account is no gain.
const IDLE_ACCOUNT_LIFETIME: Duration = Duration::from_mins(20);

#[derive(Default)]
pub struct Accounts {
    by_identity: Mutex<HashMap<(Role, String), Arc<Account>>>,
    shared_bytes: Arc<AtomicUsize>,
}

pub struct Account {
    pub role: Role,
    usage: Mutex<Usage>,
    shared_bytes: Arc<AtomicUsize>,
    /// How long it has worked since it last gave way.
    turn: tokio::sync::Mutex<Duration>,
    /// The queue of its answers that wait for room.
    sending: tokio::sync::Mutex<()>,
    unsent_pieces: AtomicUsize,
}

struct Usage {
    /// The oldest first, each with the credential that it has shown.
    connections: Vec<(ConnectionHandle, Credential)>,
    last_used: Instant,
    open_requests: usize,
    bytes: usize,
    requests: RateLimit,
    writes: RateLimit,
    heartbeats: RateLimit,
    creations: RateLimit,
}

impl Accounts {
    /// The account of `user`, who has shown `credential` on `connection`. If that is one connection
    /// too many, the oldest is closed: its host may have vanished.
    pub fn enter(
        &self,
        user: &User,
        credential: &Credential,
        connection: ConnectionHandle,
    ) -> Arc<Account> {
        let role = Role::of(user);
        let account = lock(&self.by_identity)
            .entry((role, user.username.clone()))
            .or_insert_with(|| Account::new(role, self.shared_bytes.clone()))
            .clone();
        let mut usage = lock(&account.usage);
        usage.last_used = Instant::now();
        let connections = &mut usage.connections;
        if !connections.iter().any(|(known, _)| *known == connection) {
            connections.retain(|(known, _)| known.is_open());
            if connections.len() >= role.limits().connections {
                connections.remove(0).0.close();
            }
            connections.push((connection, credential.clone()));
        }
        drop(usage);
        account
    }

    /// Closes each connection whose credential has ended, and with it all of its watches, streams
    /// and unread answers. Also forgets idle accounts.
    pub fn sweep(&self, accepts: impl Fn(&Credential) -> bool) {
        lock(&self.by_identity).retain(|_, account| {
            let mut usage = lock(&account.usage);
            usage.connections.retain(|(connection, credential)| {
                if !accepts(credential) {
                    connection.close();
                }
                connection.is_open()
            });
            !usage.connections.is_empty() || usage.last_used.elapsed() < IDLE_ACCOUNT_LIFETIME
        });
    }
}

impl Account {
    fn new(role: Role, shared_bytes: Arc<AtomicUsize>) -> Arc<Self> {
        let usage = Usage {
            connections: Vec::with_capacity(1),
            last_used: Instant::now(),
            open_requests: 0,
            bytes: 0,
            requests: role.limits().requests.limit(),
            writes: role.limits().writes.limit(),
            heartbeats: limits::HEARTBEATS.limit(),
            creations: limits::NODE_CREATIONS.limit(),
        };
        Arc::new(Self {
            role,
            usage: Mutex::new(usage),
            // An administrator must be able to act when all the others have taken their share.
            shared_bytes: if role == Role::Admin { Arc::default() } else { shared_bytes },
            turn: tokio::sync::Mutex::default(),
            sending: tokio::sync::Mutex::default(),
            unsent_pieces: AtomicUsize::new(0),
        })
    }

    pub fn admit(self: Arc<Self>, priority: Priority) -> Result<Ticket> {
        let mut usage = lock(&self.usage);
        if priority == Priority::Heartbeat {
            take(&mut usage.heartbeats, "renews its Lease")?;
        } else {
            let limit = self.role.limits().open_requests;
            if usage.open_requests >= limit {
                let why = format!("this user may have at most {limit} requests and watches open");
                return Err(Status::too_many_requests(why));
            }
            take(&mut usage.requests, "sends requests")?;
        }
        usage.open_requests += 1;
        drop(usage);
        Ok(Ticket { charge: Charge { account: self, bytes: 0 }, priority })
    }

    fn has_room(&self, more: usize) -> bool {
        let own = lock(&self.usage).bytes + more;
        let shared = self.shared_bytes.load(Relaxed) + more;
        own <= GUARANTEED_BYTES
            || own <= self.role.limits().bytes_in_transit && shared <= SHARED_BYTES
    }
}

fn take(limit: &mut RateLimit, does: &str) -> Result<()> {
    if limit.allow() {
        return Ok(());
    }
    Err(Status::too_many_requests(format!("this user {does} too fast")).retry_after(limit.wait()))
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Priority {
    /// Has a rate of its own, and waits for nothing else that its node does.
    Heartbeat,
    Normal,
}

/// Bytes that count against an account until this is dropped.
struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Charge {
    fn set(&mut self, bytes: usize) {
        let mut usage = lock(&self.account.usage);
        usage.bytes = usage.bytes + bytes - self.bytes;
        self.account.shared_bytes.fetch_add(bytes, Relaxed);
        self.account.shared_bytes.fetch_sub(self.bytes, Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// The charge for one piece of a long answer.
struct Piece(Charge);

impl Drop for Piece {
    fn drop(&mut self) {
        self.0.account.unsent_pieces.fetch_sub(1, Relaxed);
    }
}

/// Bytes that keep `held` until the connection has sent them, or has closed.
struct Holding<T> {
    bytes: Bytes,
    _held: T,
}

impl<T> AsRef<[u8]> for Holding<T> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// One open request, and the bytes that it holds.
pub struct Ticket {
    charge: Charge,
    priority: Priority,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.charge.account.usage).open_requests -= 1;
    }
}

impl Ticket {
    pub fn role(&self) -> Role {
        self.charge.account.role
    }

    /// Takes room for `bytes` more, until the request ends.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        if self.priority == Priority::Normal && !self.charge.account.has_room(bytes) {
            let why = "this user has too many bytes of requests and unread answers in transit";
            return Err(Status::too_many_requests(why));
        }
        self.charge.set(self.charge.bytes + bytes);
        Ok(())
    }

    /// Gives back part of what it has reserved.
    pub fn release(&mut self, bytes: usize) {
        self.charge.set(self.charge.bytes.saturating_sub(bytes));
    }

    /// Counts a write of an object or body of `bytes`.
    pub fn count_write(&self, bytes: usize) -> Result<()> {
        if self.priority == Priority::Normal {
            let writes = &mut lock(&self.charge.account.usage).writes;
            take(writes, "writes")?;
            for _ in 0..bytes / WRITE_UNIT_BYTES {
                writes.force();
            }
        }
        Ok(())
    }

    /// Counts a node's new Event or certificate request.
    pub fn count_creation(&self) -> Result<()> {
        take(&mut lock(&self.charge.account.usage).creations, "creates objects")
    }

    /// Runs `job` in the account's turn. It should take little more than a [`SLICE`].
    pub async fn work<T>(&self, job: impl FnOnce() -> T) -> T {
        if self.priority == Priority::Heartbeat {
            return job();
        }
        let mut worked = self.charge.account.turn.lock().await;
        if *worked >= SLICE {
            yield_now().await;
            *worked = Duration::ZERO;
        }
        let started = Instant::now();
        let result = job();
        *worked += started.elapsed();
        result
    }

    /// For a long job. An account has one at a time in the queue of a pool.
    pub async fn work_in<T: Send + 'static>(
        &self,
        pool: &Pool,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.charge.account.turn.lock().await;
        pool.run(POOL_DEADLINE, job).await.unwrap_or_else(|_| {
            Err(Status::new(StatusCode::SERVICE_UNAVAILABLE, "the registry is too busy"))
        })
    }

    /// Makes the next piece of a long answer, once the account has room for it.
    pub async fn produce(&self, make: impl FnOnce() -> Vec<u8>) -> Bytes {
        let account = &self.charge.account;
        let _first_in_line = account.sending.lock().await;
        // With none of its pieces unsent, it goes on: only progress frees what lists have reserved.
        while !account.has_room(0) && account.unsent_pieces.load(Relaxed) > 0 {
            sleep(ROOM_CHECK_INTERVAL).await;
        }
        let piece = self.work(make).await;
        let mut charge = Charge { account: account.clone(), bytes: 0 };
        charge.set(piece.capacity());
        account.unsent_pieces.fetch_add(1, Relaxed);
        Bytes::from_owner(Holding { bytes: piece.into(), _held: Piece(charge) })
    }

    /// The whole answer. The request stays open until that has been sent.
    pub fn answer(mut self, bytes: Bytes) -> Bytes {
        self.charge.set(bytes.len());
        Bytes::from_owner(Holding { bytes, _held: self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_bounded_for_each_and_in_all_and_heartbeats_and_administrators_still_fit() {
        let shared = Arc::<AtomicUsize>::default();
        let ticket = |role, priority| Account::new(role, shared.clone()).admit(priority).unwrap();
        let each = Role::Node.limits().bytes_in_transit;
        let mut held = Vec::new();
        for _ in 0..SHARED_BYTES / each {
            let mut ticket = ticket(Role::Node, Priority::Normal);
            ticket.reserve(each).unwrap();
            assert!(ticket.reserve(1).is_err());
            held.push(ticket.answer(vec![0; each].into()));
        }
        let mut late = ticket(Role::Node, Priority::Normal);
        assert!(late.reserve(GUARANTEED_BYTES).is_ok() && late.reserve(1).is_err());
        assert!(late.charge.account.clone().admit(Priority::Heartbeat).unwrap().reserve(1).is_ok());
        assert!(ticket(Role::Admin, Priority::Normal).reserve(each).is_ok());

        drop((held, late));
        assert_eq!(shared.load(Relaxed), 0);
    }

    #[tokio::test]
    async fn many_long_requests_of_one_user_let_another_user_in_between() {
        let busy = Account::new(Role::Reader, Arc::default());
        let done = Arc::new(AtomicUsize::new(0));
        for _ in 0..50 {
            let ticket = busy.clone().admit(Priority::Normal).unwrap();
            let done = done.clone();
            let job = move || {
                let started = Instant::now();
                while started.elapsed() < SLICE {}
                done.fetch_add(1, Relaxed);
            };
            tokio::spawn(async move { ticket.work(job).await });
        }
        let other = Account::new(Role::Node, Arc::default()).admit(Priority::Normal).unwrap();
        let before_it = tokio::spawn(async move { other.work(|| done.load(Relaxed)).await });
        assert!(before_it.await.unwrap() <= 2);
    }
}
