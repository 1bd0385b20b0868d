//! A loopback TCP relay that can fail as networks do.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinHandle, JoinSet},
};

use super::RUNTIME;

pub struct Relay {
    pub port: u16,
    /// Connections made in an earlier era stay open and carry nothing.
    era: watch::Sender<u32>,
    /// While this is false, every connection is closed.
    up: watch::Sender<bool>,
    accepted: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let (era, up, accepted) = (watch::Sender::new(0), watch::Sender::new(true), Arc::default());
        let task =
            RUNTIME.spawn(accept(listener, target, era.clone(), up.clone(), Arc::clone(&accepted)));
        Self { port, era, up, accepted, task }
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// Leaves the open connections half open. New ones work.
    pub fn silence(&self) {
        self.era.send_modify(|era| *era += 1);
    }

    pub fn set_up(&self, up: bool) {
        self.up.send_replace(up);
    }

    pub fn connections(&self) -> usize {
        self.accepted.load(Ordering::Relaxed)
    }
}

async fn accept(
    listener: TcpListener,
    target: u16,
    era: watch::Sender<u32>,
    up: watch::Sender<bool>,
    accepted: Arc<AtomicUsize>,
) {
    let mut connections = JoinSet::new();
    while let Ok((mut near, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let (mut era, mut up) = (era.subscribe(), up.subscribe());
        accepted.fetch_add(1, Ordering::Relaxed);
        connections.spawn(async move {
            let Ok(mut far) = TcpStream::connect(("127.0.0.1", target)).await else { return };
            let _ = (near.set_nodelay(true), far.set_nodelay(true));
            let silenced = tokio::select! {
                biased;
                _ = up.wait_for(|up| !up) => false,
                _ = era.changed() => true,
                _ = copy_bidirectional(&mut near, &mut far) => false,
            };
            if silenced {
                let _ = up.wait_for(|up| !up).await;
            }
        });
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}
