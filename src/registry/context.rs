//! What the registry's handlers and background tasks share.

use std::{net::SocketAddr, sync::Arc};

use tokio::sync::watch;

use super::{authenticator::Authenticator, certificates::Certificates, store::Store};

pub struct Registry {
    pub address: SocketAddr,
    pub store: Store,
    pub authenticator: Arc<Authenticator>,
    pub certificates: watch::Sender<Arc<Certificates>>,
}
