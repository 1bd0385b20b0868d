//! How a task reports to its owner.

use std::sync::Arc;

/// Takes a task's events. Sending never waits, and there is no way to read anything back.
pub struct Sink<T>(Arc<dyn Fn(T) + Send + Sync>);

impl<T> Clone for Sink<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + 'static> Sink<T> {
    pub fn new(handle: impl Fn(T) + Send + Sync + 'static) -> Self {
        Self(Arc::new(handle))
    }

    /// The queue needs no bound as long as its reader waits for nothing else.
    pub fn channel() -> (Self, tokio::sync::mpsc::UnboundedReceiver<T>) {
        let (sender, receiver) = tokio::sync::mpsc::unbounded_channel();
        // A task may outlive its owner by a moment, and then has nobody to tell.
        (Self::new(move |event| drop(sender.send(event))), receiver)
    }

    pub fn send(&self, event: T) {
        self.0(event);
    }

    /// A sink for a narrower kind of event, which `wrap` makes into one of ours.
    pub fn wrapping<U: Send + 'static>(
        &self,
        wrap: impl Fn(U) -> T + Send + Sync + 'static,
    ) -> Sink<U> {
        let outer = self.clone();
        Sink::new(move |event| outer.send(wrap(event)))
    }
}
