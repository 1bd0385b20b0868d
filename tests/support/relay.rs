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
    target: watch::Sender<u16>,
    accepted: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let era = watch::Sender::new(0);
        let up = watch::Sender::new(true);
        let accepted = Arc::default();
        let target = watch::Sender::new(target);
        let task = RUNTIME.spawn(accept(
            listener,
            target.clone(),
            era.clone(),
            up.clone(),
            Arc::clone(&accepted),
        ));
        Self { port, era, up, target, accepted, task }
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// Leaves the open connections half open. New ones work.
    pub fn silence(&self) {
        self.era.send_modify(|era| *era += 1);
    }

    /// Closes the open connections. New ones go to `port`.
    pub fn switch_to(&self, port: u16) {
        self.target.send_replace(port);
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
    target: watch::Sender<u16>,
    era: watch::Sender<u32>,
    up: watch::Sender<bool>,
    accepted: Arc<AtomicUsize>,
) {
    let mut connections = JoinSet::new();
    while let Ok((mut near, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let mut era = era.subscribe();
        let mut up = up.subscribe();
        let port = *target.borrow();
        let mut target = target.subscribe();
        accepted.fetch_add(1, Ordering::Relaxed);
        connections.spawn(async move {
            let Ok(mut far) = TcpStream::connect(("127.0.0.1", port)).await else { return };
            let _ = (near.set_nodelay(true), far.set_nodelay(true));
            let silenced = tokio::select! {
                            biased;
                            _ = up.wait_for(|up| !up) => false,
                            _ = target.changed() => false,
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

/// Takes connections on a loopback port until the result is dropped.
pub fn answer_on(port: u16) -> hostlet::runtime::task::Task {
    RUNTIME.block_on(async {
        let listener = hostlet::https::bind(format!("127.0.0.1:{port}").parse().unwrap()).unwrap();
        hostlet::runtime::task::Task::spawn(async move { while listener.accept().await.is_ok() {} })
    })
}
