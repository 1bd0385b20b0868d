//! Which tasks have yet to answer a request that the Node, or an operator, is waiting for.

use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TaskKind {
    Credential,
    Host,
    Sources,
    Endpoint,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// The resync timer. Nothing waits for the answer, so a file that hangs delays nothing else.
    Routine,
    /// A start, a reload or another change. The Node is written once all have answered.
    Awaited,
}

#[derive(Debug, Default)]
pub struct Requests {
    last_id: u64,
    awaited: BTreeMap<TaskKind, u64>,
}

impl Requests {
    /// The id for a new request.
    pub fn issue(&mut self, task: TaskKind, urgency: Urgency) -> u64 {
        self.last_id += 1;
        if urgency == Urgency::Awaited {
            self.awaited.insert(task, self.last_id);
        }
        self.last_id
    }

    /// A task skips to its newest request, so an answer covers all earlier ones.
    pub fn answered(&mut self, task: TaskKind, id: u64) {
        self.awaited.retain(|other, awaited| *other != task || id < *awaited);
    }

    pub fn cancel(&mut self, task: TaskKind) {
        self.awaited.remove(&task);
    }

    pub fn awaits(&self, task: TaskKind) -> bool {
        self.awaited.contains_key(&task)
    }

    pub fn awaits_any(&self) -> bool {
        !self.awaited.is_empty()
    }
}
