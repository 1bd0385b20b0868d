//! Orders all writes. Those that arrive together share one sync of the disk, and none is seen or
//! acknowledged before that.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use hyper::{StatusCode, body::Bytes};
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    collection::{Collection, Key, Stored},
    database::{Database, Row},
    kind::Kind,
    kinds,
    status::{Result, Status},
};
use crate::{
    model::problem::{Problem, Reason},
    runtime::{pool::Pool, problems::ProblemSlot, task::lock},
};

const BATCH: usize = 256;
/// How far versions may run ahead of the last one on the disk. A start skips as many.
const UNSAVED_VERSIONS: u64 = 1 << 20;

#[derive(Clone)]
pub struct Store {
    memory: Arc<Mutex<Memory>>,
    queue: mpsc::Sender<(Write, oneshot::Sender<WriteResult>)>,
}

struct Memory {
    version: u64,
    collections: HashMap<&'static str, Collection>,
}

pub struct Write {
    pub kind: &'static Kind,
    pub key: Key,
    /// The version that this was worked out from. `None` means that the object must not exist.
    pub basis: Option<u64>,
    pub object: Value,
    pub effect: Effect,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Effect {
    Save,
    /// For the renewal of a Lease, which the next renewal makes good.
    KeepInMemory,
    Delete,
}

/// `None` means that the basis is stale.
type WriteResult = Result<Option<Arc<Stored>>>;

impl Write {
    /// Applies only while `stored` is the newest version.
    pub fn over(kind: &'static Kind, stored: &Stored, object: Value, effect: Effect) -> Self {
        Self { kind, key: stored.key.clone(), basis: Some(stored.version), object, effect }
    }
}

impl Store {
    /// The future carries out the writes.
    pub fn open(
        mut database: Database,
        problem: ProblemSlot,
    ) -> Result<(Self, impl Future<Output = ()> + use<>), Problem> {
        // The clock keeps versions rising even when an older backup has been restored.
        let saved = database.setting::<i64>("version")?.unwrap_or(0).cast_unsigned();
        let version = (saved + UNSAVED_VERSIONS + 1)
            .max(jiff::Timestamp::now().as_microsecond().max(0).cast_unsigned());
        database.commit(&[], version)?;
        let mut collections: HashMap<_, Collection> =
            kinds::ALL.iter().map(|kind| (kind.plural, Collection::default())).collect();
        collections.values_mut().for_each(|collection| collection.complete_after = version);
        database.each_object(|Row { kind, namespace, name, version, json }| {
            if let Some((collection, json)) = collections.get_mut(kind.as_str()).zip(json) {
                let key = Key { namespace, name };
                collection.objects.insert(
                    key.clone(),
                    Arc::new(Stored { key, version, json, since: Instant::now() }),
                );
            }
        })?;
        let memory = Arc::new(Mutex::new(Memory { version, collections }));
        let (queue, writes) = mpsc::channel(BATCH);
        let committer = Committer {
            memory: memory.clone(),
            database: Arc::new(Mutex::new(database)),
            saved: version,
            pool: Pool::new(1),
            problem,
        };
        Ok((Self { memory, queue }, committer.run(writes)))
    }

    /// Gives `look` the collection, and the version of the whole store.
    pub fn with<T>(&self, kind: &Kind, look: impl FnOnce(&mut Collection, u64) -> T) -> T {
        let Memory { version, collections } = &mut *lock(&self.memory);
        look(collections.entry(kind.plural).or_default(), *version)
    }

    pub fn get(&self, kind: &Kind, key: &Key) -> Option<Arc<Stored>> {
        self.with(kind, |collection, _| collection.objects.get(key).cloned())
    }

    pub fn all(&self, kind: &Kind) -> Vec<Arc<Stored>> {
        self.with(kind, |collection, _| collection.objects.values().cloned().collect())
    }

    pub async fn write(&self, write: Write) -> WriteResult {
        let (answer, outcome) = oneshot::channel();
        let _ = self.queue.send((write, answer)).await;
        outcome.await.unwrap_or_else(|_| {
            Err(Status::new(StatusCode::SERVICE_UNAVAILABLE, "the registry is stopping"))
        })
    }
}

struct Committer {
    memory: Arc<Mutex<Memory>>,
    database: Arc<Mutex<Database>>,
    /// The version that the disk knows of.
    saved: u64,
    pool: Pool,
    problem: ProblemSlot,
}

impl Committer {
    async fn run(mut self, mut writes: mpsc::Receiver<(Write, oneshot::Sender<WriteResult>)>) {
        let mut batch = Vec::new();
        while writes.recv_many(&mut batch, BATCH).await > 0 {
            let mut version = lock(&self.memory).version;
            let mut touched = HashSet::new();
            let mut staged = Vec::new();
            let mut rows = Vec::new();
            for (write, answer) in batch.drain(..) {
                let kind = write.kind;
                let effect = write.effect;
                let stored = match self.stage(write, version + 1) {
                    Ok(Some(stored)) if touched.insert((kind.plural, stored.key.clone())) => stored,
                    unstaged => {
                        let _ = answer.send(unstaged.map(|_| None));
                        continue;
                    }
                };
                version += 1;
                let durable =
                    effect != Effect::KeepInMemory || version > self.saved + UNSAVED_VERSIONS;
                if durable {
                    let Key { namespace, name } = stored.key.clone();
                    let json = (effect != Effect::Delete).then(|| stored.json.clone());
                    rows.push(Row { kind: kind.plural.into(), namespace, name, version, json });
                }
                staged.push((kind, stored, effect, durable, answer));
            }
            let failure = self.save(rows, version).await.err();
            let memory = &mut *lock(&self.memory);
            for (kind, stored, effect, durable, answer) in staged {
                let outcome =
                    failure.clone().filter(|_| durable).map_or(Ok(Some(stored.clone())), Err);
                if outcome.is_ok() {
                    memory.version = stored.version;
                    memory
                        .collections
                        .entry(kind.plural)
                        .or_default()
                        .publish(stored, effect == Effect::Delete);
                }
                let _ = answer.send(outcome);
            }
        }
    }

    fn stage(
        &self,
        Write { kind, key, basis, mut object, effect }: Write,
        version: u64,
    ) -> WriteResult {
        let memory = &mut *lock(&self.memory);
        let objects = &memory.collections.entry(kind.plural).or_default().objects;
        if objects.get(&key).map(|stored| stored.version) != basis {
            return Ok(None);
        }
        if basis.is_none() && objects.len() >= kind.capacity {
            return Err(Status::forbidden(format!(
                "this registry holds at most {} {}",
                kind.capacity, kind.plural
            )));
        }
        object["metadata"]["resourceVersion"] = version.to_string().into();
        let json = serde_json::to_vec(&object).unwrap_or_default();
        if json.len() > kind.max_bytes && effect != Effect::Delete {
            return Err(Status::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a {} may have at most {} bytes", kind.name, kind.max_bytes),
            ));
        }
        Ok(Some(Arc::new(Stored {
            key,
            version,
            json: Bytes::copy_from_slice(&json),
            since: Instant::now(),
        })))
    }

    async fn save(&mut self, rows: Vec<Row>, version: u64) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let database = self.database.clone();
        // It has no deadline: until a commit ends, nobody knows what is on the disk.
        let result =
            self.pool.run(Duration::MAX, move || lock(&database).commit(&rows, version)).await;
        let result = result
            .unwrap_or_else(|error| Err(Problem::new(Reason::Database, error.to_string(), "")));
        self.problem.set(result.clone().err());
        result
            .map(|()| self.saved = version)
            .map_err(|problem| Status::new(StatusCode::INTERNAL_SERVER_ERROR, problem.cause))
    }
}

/// A store with one object named `a` of each of `kinds`, which lasts as long as the folder.
#[cfg(test)]
pub async fn holding(kinds: &[&'static Kind]) -> (Store, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open_or_create(&crate::runtime::state::StateDir::at(folder.path()));
    let (store, committer) =
        Store::open(database.unwrap(), ProblemSlot::new(&crate::runtime::sink::Sink::new(drop)))
            .unwrap();
    tokio::spawn(committer);
    for &kind in kinds {
        let key = Key::new("", "a");
        let object = serde_json::json!({"metadata": {"name": "a"}});
        store.write(Write { kind, key, basis: None, object, effect: Effect::Save }).await.unwrap();
    }
    (store, folder)
}
