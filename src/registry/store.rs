//! Orders all writes. Those that arrive together share one sync of the disk, and none is seen or
//! acknowledged before that. Only the renewal of a Lease goes past the disk and its queue.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use hyper::StatusCode;
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{
    collection::Collection,
    database::{Database, Row},
    integrity,
    kind::Kind,
    kinds,
    status::{Result, Status},
    stored::{Key, Stored},
};
use crate::{
    model::problem::{Problem, Reason},
    runtime::{pool::Pool, problems::ProblemSlot, task::lock},
};

const BATCH: usize = 256;
/// How far versions may run ahead of the last one on the disk. A start skips as many.
const UNSAVED_VERSIONS: u64 = 1 << 20;
/// How often, with nothing to write, the committer looks at how far versions have run ahead.
const VERSION_CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Store {
    memory: Arc<Mutex<Memory>>,
    queue: mpsc::Sender<Queued>,
}

struct Memory {
    /// The last version that has been given to a write.
    version: u64,
    collections: HashMap<&'static str, Collection>,
}

pub struct Write {
    pub kind: &'static Kind,
    /// The version that this was worked out from. `None` means that the object must not exist.
    pub basis: Option<u64>,
    /// The store gives it its version.
    pub object: Stored,
    pub effect: Effect,
    /// The most bytes that the object's owner may have. A write with none may grow an object even
    /// when its kind is full.
    pub quota: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Effect {
    Save,
    /// For what is written again if a restart loses it. It takes effect on a full disk too.
    SaveIfPossible,
    /// For the renewal of a Lease, which the next renewal makes good.
    KeepInMemory,
    Delete,
}

/// `None` means that the basis is stale.
type WriteResult = Result<Option<Arc<Stored>>>;
type Queued = (Write, oneshot::Sender<WriteResult>);

impl Write {
    /// A write of the registry's own, which applies only while `stored` is the newest version.
    pub fn over(kind: &'static Kind, stored: &Stored, object: Stored, effect: Effect) -> Self {
        Self { kind, basis: Some(stored.version), object, effect, quota: None }
    }

    fn check_room(&self, collection: &Collection, old: Option<&Stored>) -> Result<()> {
        let Kind { plural, capacity, total_bytes, .. } = *self.kind;
        let growth = self.object.size().saturating_sub(old.map_or(0, Stored::size));
        if old.is_none() && collection.objects().len() >= capacity {
            return Err(Status::forbidden(format!(
                "this registry holds at most {capacity} {plural}"
            )));
        }
        if growth == 0 || old.is_some() && self.quota.is_none() {
            return Ok(());
        }
        if collection.bytes() + growth > total_bytes {
            let why = format!("this registry holds at most {total_bytes} bytes of {plural}");
            return Err(Status::forbidden(why));
        }
        if let (Some(quota), Some(owner)) = (self.quota, &self.object.owner)
            && collection.bytes_of(owner) + growth > quota
        {
            let why = format!("{owner} may have at most {quota} bytes of {plural}");
            return Err(Status::too_many_requests(why));
        }
        Ok(())
    }
}

impl Memory {
    fn collection(&mut self, kind: &Kind) -> &mut Collection {
        self.collections.entry(kind.plural).or_default()
    }

    fn with_next_version(&mut self, object: &Stored) -> Arc<Stored> {
        self.version += 1;
        Arc::new(object.at_version(self.version))
    }

    /// Gives the write its version, if it still applies.
    fn stage(&mut self, write: &Write) -> WriteResult {
        let collection = self.collection(write.kind);
        let key = &write.object.key;
        let old = collection.objects().get(key).map(Arc::as_ref);
        if old.map(|old| old.version) != write.basis || collection.saving.contains(key) {
            return Ok(None);
        }
        if matches!(write.effect, Effect::Save | Effect::SaveIfPossible) {
            write.check_room(collection, old)?;
        }
        Ok(Some(self.with_next_version(&write.object)))
    }
}

/// What [`Store::open`] gives.
pub struct Opened {
    pub store: Store,
    pub committer: Committer,
    /// The rows that could not be read, each with its damage. They stay on the disk.
    pub damaged: Vec<String>,
}

impl Store {
    /// Blocks.
    pub fn open(mut database: Database, problem: ProblemSlot) -> Result<Opened, Problem> {
        let mut saved = database.setting::<i64>("version")?.unwrap_or(0).max(0).cast_unsigned();
        // The clock keeps versions rising even when an older backup has been restored.
        let clock = Timestamp::now().as_microsecond().max(0).cast_unsigned();
        let version = clock.max(saved + UNSAVED_VERSIONS + 1);
        if problem.record_result(database.commit(&[], version)).is_some() {
            saved = version;
        }
        let collections =
            kinds::ALL.iter().map(|kind| (kind.plural, Collection::starting_at(version)));
        let mut memory = Memory { version, collections: collections.collect() };
        let mut damaged = Vec::new();
        database.each_object(|row| match integrity::read(&row) {
            Ok((kind, object)) => {
                memory.collection(kind).insert(Arc::new(Stored::new(kind, &object, row.version)));
                true
            }
            Err(damage) => {
                damaged.push(damage);
                false
            }
        })?;
        let memory = Arc::new(Mutex::new(memory));
        let (queue, writes) = mpsc::channel(BATCH);
        let committer = Committer {
            memory: memory.clone(),
            writes,
            database: Arc::new(Mutex::new(database)),
            saved,
            pool: Pool::new(1),
            problem,
        };
        Ok(Opened { store: Self { memory, queue }, committer, damaged })
    }

    pub fn with<T>(&self, kind: &Kind, look: impl FnOnce(&mut Collection) -> T) -> T {
        look(lock(&self.memory).collection(kind))
    }

    /// No object of any kind has a later version.
    pub fn version(&self) -> u64 {
        lock(&self.memory).version
    }

    pub fn get(&self, kind: &Kind, key: &Key) -> Option<Arc<Stored>> {
        self.with(kind, |collection| collection.objects().get(key).cloned())
    }

    pub fn all(&self, kind: &Kind) -> Vec<Arc<Stored>> {
        self.with(kind, |collection| collection.objects().values().cloned().collect())
    }

    pub async fn write(&self, write: Write) -> WriteResult {
        if write.effect == Effect::KeepInMemory {
            let mut memory = lock(&self.memory);
            if let Some(stored) = memory.stage(&write)? {
                memory.collection(write.kind).publish(stored.clone(), false);
                return Ok(Some(stored));
            }
        }
        let (answer, outcome) = oneshot::channel();
        let _ = self.queue.send((write, answer)).await;
        outcome.await.unwrap_or_else(|_| {
            Err(Status::new(StatusCode::SERVICE_UNAVAILABLE, "the registry is stopping"))
        })
    }

    /// Deletes an object of the registry's own accord, unless it has just changed.
    pub async fn remove(&self, kind: &'static Kind, stored: &Stored) {
        // The committer reports any failure.
        let _ = self.write(Write::over(kind, stored, stored.clone(), Effect::Delete)).await;
    }
}

/// Carries out the writes.
pub struct Committer {
    memory: Arc<Mutex<Memory>>,
    writes: mpsc::Receiver<Queued>,
    database: Arc<Mutex<Database>>,
    /// The version that the disk knows of.
    saved: u64,
    pool: Pool,
    problem: ProblemSlot,
}

struct Staged {
    kind: &'static Kind,
    stored: Arc<Stored>,
    effect: Effect,
    answer: oneshot::Sender<WriteResult>,
}

impl Staged {
    fn row(&self) -> Option<Row> {
        let json = match self.effect {
            Effect::KeepInMemory => return None,
            Effect::Delete => None,
            Effect::Save | Effect::SaveIfPossible => Some(self.stored.json.clone()),
        };
        let Key { namespace, name } = Key::clone(&self.stored.key);
        Some(Row {
            kind: self.kind.plural.into(),
            namespace,
            name,
            version: self.stored.version,
            json,
        })
    }
}

impl Committer {
    pub async fn run(mut self) {
        let mut batch = Vec::new();
        while timeout(VERSION_CHECK_INTERVAL, self.writes.recv_many(&mut batch, BATCH)).await
            != Ok(0)
        {
            let staged: Vec<_> = batch.drain(..).filter_map(|queued| self.stage(queued)).collect();
            let saved = self.save(staged.iter().filter_map(Staged::row).collect()).await;
            for write in staged {
                self.publish(write, &saved);
            }
        }
    }

    /// Answers a write that does not apply.
    fn stage(&self, (write, answer): Queued) -> Option<Staged> {
        let mut memory = lock(&self.memory);
        match memory.stage(&write) {
            Ok(Some(stored)) => {
                memory.collection(write.kind).saving.insert(stored.key.clone());
                Some(Staged { kind: write.kind, stored, effect: write.effect, answer })
            }
            refused => {
                let _ = answer.send(refused);
                None
            }
        }
    }

    fn publish(&self, Staged { kind, mut stored, effect, answer }: Staged, saved: &Result<()>) {
        let mut memory = lock(&self.memory);
        memory.collection(kind).saving.remove(&stored.key);
        if let (Err(failure), Effect::Save | Effect::Delete) = (saved, effect) {
            let _ = answer.send(Err(failure.clone()));
            return;
        }
        // Renewals may have overtaken it, and a watch needs its versions in order.
        if memory.collection(kind).version > stored.version {
            stored = memory.with_next_version(&stored);
        }
        memory.collection(kind).publish(stored.clone(), effect == Effect::Delete);
        let _ = answer.send(Ok(Some(stored)));
    }

    async fn save(&mut self, rows: Vec<Row>) -> Result<()> {
        let version = lock(&self.memory).version;
        if rows.is_empty() && version < self.saved + UNSAVED_VERSIONS / 2 {
            return Ok(());
        }
        let database = self.database.clone();
        // It has no deadline: until a commit ends, nobody knows what is on the disk.
        let result =
            self.pool.run(Duration::MAX, move || lock(&database).commit(&rows, version)).await;
        let result = result
            .unwrap_or_else(|error| Err(Problem::new(Reason::Database, error.to_string(), "")));
        self.problem.set(result.clone().err());
        result.map_err(|problem| Status::new(StatusCode::INTERNAL_SERVER_ERROR, problem.cause))?;
        self.saved = version;
        Ok(())
    }
}

/// A store with one object named `a` of each of `kinds`, which lasts as long as the folder.
#[cfg(test)]
pub async fn holding(kinds: &[&'static Kind]) -> (Store, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open_or_create(&crate::runtime::state::StateDir::at(folder.path()));
    let problem = ProblemSlot::new(&crate::runtime::sink::Sink::new(drop));
    let Opened { store, committer, .. } = Store::open(database.unwrap(), problem).unwrap();
    tokio::spawn(committer.run());
    for &kind in kinds {
        let object = Stored::new(kind, &serde_json::json!({"metadata": {"name": "a"}}), 0);
        let write = Write { kind, basis: None, object, effect: Effect::Save, quota: None };
        store.write(write).await.unwrap();
    }
    (store, folder)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::runtime::{sink::Sink, state::StateDir};

    #[tokio::test]
    async fn a_renewal_overtakes_a_write_that_waits_for_the_disk_and_versions_stay_in_order() {
        let (store, folder) = holding(&[&kinds::LEASES]).await;
        drop(store);
        let database = Database::open(&StateDir::at(folder.path())).unwrap();
        let Opened { store, committer, .. } =
            Store::open(database, ProblemSlot::new(&Sink::new(drop))).unwrap();
        let write = |name: &str, basis, effect| {
            let object = Stored::new(&kinds::LEASES, &json!({"metadata": {"name": name}}), 0);
            Write { kind: &kinds::LEASES, basis, object, effect, quota: None }
        };
        let (answer, created) = oneshot::channel();
        let staged = committer.stage((write("slow", None, Effect::Save), answer)).unwrap();

        let renewed = store.write(write("b", None, Effect::KeepInMemory)).await.unwrap().unwrap();
        committer.publish(staged, &Ok(()));
        assert!(created.await.unwrap().unwrap().unwrap().version > renewed.version);
    }
}
