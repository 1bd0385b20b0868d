//! Follows a collection: a list, then a watch from where the list ended, again after any failure.

use std::{marker::PhantomData, time::Duration};

use hyper::{HeaderMap, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};

use super::{
    ApiError, Client, classify,
    client::{Stream, decode},
    paths::with_query,
    retry::Retry,
};
use crate::{
    model::meta::{List, Object, Partial},
    runtime::timing::jittered,
};

const PAGE_SIZE: &str = "250";
/// Above the API server's limit of 3 MiB on an object.
const MAX_EVENT_BYTES: usize = 8 << 20;
const WATCH_LENGTH: Duration = Duration::from_secs(300);
/// A watch that ends sooner than this has failed, whatever it said.
const SHORTEST_HEALTHY_WATCH: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum WatchEvent<T> {
    /// Everything there is. Whatever was seen before and is not here has been deleted.
    Listed(Vec<T>),
    Changed(T),
    Deleted(T),
}

pub struct Watcher<T> {
    client: Client,
    path: String,
    field_selector: String,
    /// Where to resume. `None` means that a list comes next.
    version: Option<String>,
    open: Option<OpenWatch>,
    retry: Retry,
    last_failure: Option<ApiError>,
    kind: PhantomData<fn() -> T>,
}

struct OpenWatch {
    stream: Stream,
    buffer: Vec<u8>,
    since: Instant,
    give_up: Instant,
}

#[derive(Deserialize)]
struct RawEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// Lists a whole collection, a page at a time, with the version that the list is of.
pub async fn list<T: DeserializeOwned>(
    client: &Client,
    path: &str,
    field_selector: &str,
) -> Result<(Vec<T>, String), ApiError> {
    let mut items = Vec::new();
    let mut next = String::new();
    loop {
        let query = [("fieldSelector", field_selector), ("limit", PAGE_SIZE), ("continue", &next)];
        let page: List<T> = client.get(&with_query(path, &query)).await?;
        items.extend(page.items);
        next = page.metadata.r#continue;
        if next.is_empty() {
            return Ok((items, page.metadata.resource_version));
        }
    }
}

impl<T: DeserializeOwned + Object> Watcher<T> {
    pub fn new(client: Client, path: &str, field_selector: String) -> Self {
        let (version, open, retry, last_failure, kind) = Default::default();
        Self { client, path: path.into(), field_selector, version, open, retry, last_failure, kind }
    }

    /// The next news. After an error, the following call backs off and then starts with a list.
    pub async fn next(&mut self) -> Result<WatchEvent<T>, ApiError> {
        if let Some(failure) = self.last_failure.take() {
            self.retry.wait(&self.client, &failure).await;
        }
        let seen = self.advance().await;
        if let Err(failure) = &seen {
            self.close();
            self.version = None;
            self.last_failure = Some(failure.clone());
        }
        seen
    }

    /// Ends the open watch. Returns whether it had lasted.
    fn close(&mut self) -> bool {
        let lasted = self.open.take().is_some_and(|o| o.since.elapsed() >= SHORTEST_HEALTHY_WATCH);
        if lasted {
            self.retry.reset();
        }
        lasted
    }

    async fn advance(&mut self) -> Result<WatchEvent<T>, ApiError> {
        loop {
            let Some(version) = &self.version else {
                let (items, version) = list(&self.client, &self.path, &self.field_selector).await?;
                // A list is news only once it can be followed.
                self.open = Some(self.watch_from(&version).await?);
                self.version = Some(version);
                return Ok(WatchEvent::Listed(items));
            };
            let open = match &mut self.open {
                Some(open) => open,
                None => self.open.insert(self.watch_from(version).await?),
            };
            let Some(line) = open.line().await? else {
                if self.close() {
                    continue;
                }
                return Err(ApiError::unavailable("a watch ended at once"));
            };
            if let Some(seen) = self.read_event(&line)? {
                return Ok(seen);
            }
        }
    }

    async fn watch_from(&self, version: &str) -> Result<OpenWatch, ApiError> {
        let length = jittered(WATCH_LENGTH, 1.0..2.0);
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("fieldSelector", &self.field_selector),
            ("resourceVersion", version),
            ("timeoutSeconds", &length.as_secs().to_string()),
        ];
        let stream = self.client.stream(&with_query(&self.path, &query)).await?;
        let since = Instant::now();
        Ok(OpenWatch {
            stream,
            buffer: Vec::new(),
            since,
            give_up: since + length + WATCH_LENGTH / 10,
        })
    }

    fn read_event(&mut self, line: &[u8]) -> Result<Option<WatchEvent<T>>, ApiError> {
        let event: RawEvent = serde_json::from_slice(line).map_err(ApiError::unavailable)?;
        let body = event.object.get().as_bytes();
        let seen = match event.r#type {
            "ADDED" | "MODIFIED" => WatchEvent::Changed,
            "DELETED" => WatchEvent::Deleted,
            "BOOKMARK" => {
                self.version = Some(decode::<Partial>(body)?.metadata.resource_version);
                return Ok(None);
            }
            // An error such as 410 arrives as a Status inside a response that began with 200.
            _ => {
                let code = decode::<serde_json::Value>(body)?["code"].as_u64();
                let code = code.and_then(|code| u16::try_from(code).ok()?.try_into().ok());
                classify(code.unwrap_or(StatusCode::BAD_GATEWAY), &HeaderMap::new(), body)?;
                return Ok(None);
            }
        };
        let object: T = decode(body)?;
        self.version = Some(object.metadata().resource_version.clone());
        Ok(Some(seen(object)))
    }
}

impl OpenWatch {
    /// `None` when the server has ended the watch.
    async fn line(&mut self) -> Result<Option<Vec<u8>>, ApiError> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.buffer[searched..].iter().position(|&byte| byte == b'\n') {
                let rest = self.buffer.split_off(searched + end + 1);
                return Ok(Some(std::mem::replace(&mut self.buffer, rest)));
            }
            searched = self.buffer.len();
            if searched > MAX_EVENT_BYTES {
                return Err(ApiError::unavailable("a watch event is too large"));
            }
            let chunk = timeout_at(self.give_up, self.stream.chunk()).await;
            match chunk.map_err(|_| ApiError::unavailable("a watch outlived its timeout"))?? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None => return Ok(None),
            }
        }
    }
}
