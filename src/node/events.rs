//! Writes core v1 Events (a node may not write `events.k8s.io`), counting repeats in one object.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use hyper::Method;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::Notify;

use crate::{
    cluster::{ApiError, Client, paths, retry::Retry},
    model::{
        event::Event,
        meta::{Partial, Reference, whole_seconds},
    },
    runtime::{task::lock, timing::RateLimit},
};

const BURST: u32 = 25;
const INTERVAL: Duration = Duration::from_secs(30);
const CAPACITY: usize = 64;
/// With this many waiting, Events that differ only in their message are counted as one.
const CROWDED: usize = 8;

#[derive(Debug, Clone, Default)]
pub struct Recorder {
    waiting: Arc<Mutex<VecDeque<Series>>>,
    recorded: Arc<Notify>,
}

#[derive(Debug, Clone)]
struct Series {
    subject: Reference,
    event: Event,
    count: u32,
    last: Timestamp,
}

impl Recorder {
    /// Never waits. If too many Events are waiting, the oldest is lost.
    pub fn record(&self, subject: Reference, event: Event) {
        self.record_times(subject, event, 1);
    }

    pub fn record_times(&self, subject: Reference, event: Event, times: u32) {
        let mut waiting = lock(&self.waiting);
        let crowded = waiting.len() >= CROWDED;
        let alike = |series: &Series| {
            series.subject == subject
                && (series.event == event || crowded && series.event.reason == event.reason)
        };
        let earlier = waiting.iter().rposition(alike).and_then(|index| waiting.remove(index));
        let count = earlier.map_or(0, |series| series.count).saturating_add(times);
        let last = whole_seconds(Timestamp::now());
        push_bounded(&mut waiting, Series { subject, event, count, last });
        self.recorded.notify_one();
    }

    /// Sends what is recorded, as coming from `host`. Never returns.
    pub async fn send(self, client: Client, host: String) {
        let mut limit = RateLimit::new(BURST, INTERVAL);
        let mut sent = VecDeque::new();
        loop {
            limit.acquire().await;
            let series = self.next().await;
            let mut retry = Retry::default();
            // Any other failure is final, and an Event is not worth a warning of its own.
            while let Err(failure @ ApiError::Unavailable { .. }) =
                write(&client, &host, &series, &mut sent).await
            {
                retry.wait(&client, &failure).await;
            }
        }
    }

    async fn next(&self) -> Series {
        loop {
            if let Some(series) = lock(&self.waiting).pop_front() {
                return series;
            }
            self.recorded.notified().await;
        }
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() >= CAPACITY {
        queue.pop_front();
    }
    queue.push_back(item);
}

/// `sent` holds recent Events with their names, so that a repeat raises a count.
async fn write(
    client: &Client,
    host: &str,
    series: &Series,
    sent: &mut VecDeque<(String, Series)>,
) -> Result<(), ApiError> {
    let Series { subject, event, count, last } = series;
    let namespace = if subject.namespace.is_empty() { "default" } else { &subject.namespace };
    let events = paths::namespaced(namespace, "events");
    let same = |old: &Series| old.subject == *subject && old.event == *event;
    if let Some((name, old)) = sent.iter_mut().rfind(|(_, old)| same(old)) {
        let total = old.count.saturating_add(*count);
        let patch = json!({"count": total, "lastTimestamp": last});
        match client.write::<Partial>(Method::PATCH, &format!("{events}/{name}"), &patch).await {
            Err(ApiError::NotFound) => {}
            result => return result.map(|_| old.count = total),
        }
    }
    let object = json!({
        "metadata": {"generateName": format!("{}-", subject.name)},
        "involvedObject": subject,
        "type": event.r#type, "reason": event.reason, "message": event.message,
        "count": count, "firstTimestamp": last, "lastTimestamp": last,
        "source": {"component": "hostlet", "host": host},
    });
    let created: Partial = client.write(Method::POST, &events, &object).await?;
    push_bounded(sent, (created.metadata.name, series.clone()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_in_bounded_memory() {
        let recorder = Recorder::default();
        for pid in 0..10_000 {
            recorder.record(Reference::default(), Event::warning("OOM", &format!("killed {pid}")));
        }
        let waiting = lock(&recorder.waiting);
        assert_eq!(waiting.len(), CROWDED);
        assert_eq!(waiting.iter().map(|series| series.count).sum::<u32>(), 10_000);
    }
}
