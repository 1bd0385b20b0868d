//! Wakes the reconciler when someone else changes its Node.
//!
//! The watch only rings. The reconciler then reads the Node itself, so it never plans from an
//! event that is older than its own last write.

use tokio::sync::watch;

use super::Context;
use crate::{
    cluster::{
        ApiError, paths,
        watch::{WatchEvent, Watcher},
    },
    model::meta::Partial,
};

/// Carries the newest resourceVersion seen, if that is why it rings.
#[derive(Debug, Clone, Default)]
pub struct Bell(watch::Sender<Option<String>>);

impl Bell {
    pub fn ring(&self) {
        self.0.send_replace(None);
    }

    pub fn listen(&self) -> watch::Receiver<Option<String>> {
        self.0.subscribe()
    }
}

/// The next news from `watcher`. Only a lack of rights is reported: the loops that write report
/// every other failure, and a watch that starts again loses nothing.
pub async fn news(
    context: &Context,
    watcher: &mut Watcher<Partial>,
    topic: &str,
) -> WatchEvent<Partial> {
    loop {
        match watcher.next().await {
            Ok(seen) => {
                context.monitor.board.clear(topic);
                return seen;
            }
            Err(failure @ ApiError::Refused { .. }) => context.report(topic, topic, &failure),
            Err(_) => {}
        }
    }
}

pub async fn watch_node(context: Context, bell: Bell) {
    let selector = format!("metadata.name={}", context.name);
    let mut watcher = Watcher::new(context.client.clone(), paths::NODES, selector);
    loop {
        let node = match news(&context, &mut watcher, "watch the Node").await {
            WatchEvent::Listed(mut nodes) => nodes.pop(),
            WatchEvent::Changed(node) => Some(node),
            WatchEvent::Deleted(_) => None,
        };
        bell.0.send_replace(node.map(|node| node.metadata.resource_version));
    }
}
