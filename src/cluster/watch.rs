//! Follows a collection by client-go's rules for listing and resuming.
//!
//! The first list is at resourceVersion 0, which the server answers from its cache. After a
//! failure the watch resumes where it was, unless the server does not have that version.

use std::{marker::PhantomData, time::Duration};

use hyper::{HeaderMap, StatusCode};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};

use super::{
    client::{Client, Stream, decode},
    error::{ApiError, classify},
    paths::with_query,
    retry::Retry,
};
use crate::{
    model::meta::{List, Object, Partial},
    runtime::{problems::ProblemSlot, timing::jittered},
};

const PAGE_SIZE: usize = 250;
/// The server's cache answers in one piece. A longer list is read again in pages.
const MAX_UNPAGED_BYTES: usize = 8 << 20;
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

impl<T> WatchEvent<T> {
    /// For a watch of one name: the object, if it exists.
    pub fn into_object(self) -> Option<T> {
        match self {
            Self::Listed(mut all) => all.pop(),
            Self::Changed(object) => Some(object),
            Self::Deleted(_) => None,
        }
    }
}

/// What the watcher does when it has no open watch.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    List,
    Resume,
    /// The watch has failed, and the server may be back with an older copy of etcd.
    VerifyAndResume,
}

pub struct Watcher<T> {
    client: Client,
    path: String,
    field_selector: String,
    /// The newest resourceVersion seen.
    version: String,
    next: Next,
    open: Option<OpenWatch>,
    retry: Retry,
    last_error: Option<ApiError>,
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

/// Lists a whole collection as it is now, a page at a time, with the version that the list is of.
pub async fn list<T: DeserializeOwned>(
    client: &Client,
    path: &str,
    field_selector: &str,
) -> Result<(Vec<T>, String), ApiError> {
    let mut items = Vec::new();
    let mut token = String::new();
    let mut page_size = PAGE_SIZE;
    loop {
        let limit = page_size.to_string();
        let query = [("fieldSelector", field_selector), ("limit", &limit), ("continue", &token)];
        let page: List<T> = match client.get(&with_query(path, &query)).await {
            Err(ApiError::TooLarge) if page_size > 1 => {
                page_size = page_size.div_ceil(4);
                continue;
            }
            page => page?,
        };
        items.extend(page.items);
        token = page.metadata.r#continue;
        if token.is_empty() {
            return Ok((items, page.metadata.resource_version));
        }
    }
}

impl<T: DeserializeOwned + Object> Watcher<T> {
    pub fn new(client: Client, path: &str, field_selector: String) -> Self {
        Self {
            client,
            path: path.into(),
            field_selector,
            version: "0".into(),
            next: Next::List,
            open: None,
            retry: Retry::default(),
            last_error: None,
            kind: PhantomData,
        }
    }

    /// After an error, the following call backs off before it goes on.
    pub async fn next(&mut self) -> Result<WatchEvent<T>, ApiError> {
        self.next_reporting(None).await
    }

    /// Like [`Self::next`]. A watch can resume and stay silent, so that alone resolves `problem`.
    pub async fn next_reporting(
        &mut self,
        problem: Option<&ProblemSlot>,
    ) -> Result<WatchEvent<T>, ApiError> {
        loop {
            if let Some(error) = self.last_error.take() {
                self.retry.wait(&self.client, &error).await;
            }
            let error = match Box::pin(self.advance(problem)).await {
                Ok(event) => return Ok(event),
                Err(error) => error,
            };
            if error == ApiError::Expired {
                self.next = Next::List;
            } else if self.next == Next::Resume {
                // With a narrow selector, the list that verifies is the whole list.
                let is_narrow = !self.field_selector.is_empty();
                self.next = if is_narrow { Next::List } else { Next::VerifyAndResume };
            }
            self.close();
            self.last_error = Some(error.clone());
            if error != ApiError::Expired {
                return Err(error);
            }
        }
    }

    /// Ends the open watch. Returns whether it had lasted.
    fn close(&mut self) -> bool {
        let lasted =
            self.open.take().is_some_and(|open| open.since.elapsed() >= SHORTEST_HEALTHY_WATCH);
        if lasted {
            self.retry.reset();
        }
        lasted
    }

    async fn advance(&mut self, problem: Option<&ProblemSlot>) -> Result<WatchEvent<T>, ApiError> {
        loop {
            let Some(open) = &mut self.open else {
                let listed = self.start().await?;
                if let Some(problem) = problem {
                    problem.resolve();
                }
                match listed {
                    Some(items) => return Ok(WatchEvent::Listed(items)),
                    None => continue,
                }
            };
            let Some(line) = open.line().await? else {
                if self.close() {
                    continue;
                }
                return Err(ApiError::unavailable("a watch ended at once"));
            };
            if let Some(event) = self.read_event(&line)? {
                return Ok(event);
            }
        }
    }

    /// Opens a watch. Returns the list that it follows on from, if one was needed.
    async fn start(&mut self) -> Result<Option<Vec<T>>, ApiError> {
        let (listed, version) = match self.next {
            Next::List => self.list().await.map(|(items, version)| (Some(items), version))?,
            Next::Resume => (None, self.version.clone()),
            Next::VerifyAndResume => self.verify().await.map(|()| (None, self.version.clone()))?,
        };
        self.open = Some(self.watch_from(&version).await?);
        self.version = version;
        self.next = Next::Resume;
        Ok(listed)
    }

    /// From the server's cache, and no older than what has been seen, if the server can do that.
    async fn list(&self) -> Result<(Vec<T>, String), ApiError> {
        let query = [("fieldSelector", &*self.field_selector), ("resourceVersion", &self.version)];
        let path = with_query(&self.path, &query);
        match self.client.get_at_most::<List<T>>(&path, MAX_UNPAGED_BYTES).await {
            Ok(all) => Ok((all.items, all.metadata.resource_version)),
            Err(ApiError::Expired | ApiError::TooLarge) => {
                list(&self.client, &self.path, &self.field_selector).await
            }
            Err(error) => Err(error),
        }
    }

    /// A watch from a version that the server has not reached stays silent, but a list is refused.
    /// This one matches next to nothing, and is answered from the cache.
    async fn verify(&self) -> Result<(), ApiError> {
        let query = [("fieldSelector", "metadata.name=none"), ("resourceVersion", &self.version)];
        self.client.get(&with_query(&self.path, &query)).await.map(|IgnoredAny| ())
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
        let wrap = match event.r#type {
            "ADDED" | "MODIFIED" => WatchEvent::Changed,
            "DELETED" => WatchEvent::Deleted,
            "BOOKMARK" => {
                self.version = decode::<Partial>(body)?.metadata.resource_version;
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
        // To resume would only bring the same unreadable object again.
        let object: T = decode(body).inspect_err(|_| self.next = Next::List)?;
        self.version.clone_from(&object.metadata().resource_version);
        Ok(Some(wrap(object)))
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
