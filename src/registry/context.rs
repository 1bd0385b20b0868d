//! What the registry's handlers and background tasks share.

use std::{net::SocketAddr, sync::Arc};

use tokio::sync::watch;

use super::{
    authenticator::Authenticator, budget::Accounts, certificates::Certificates, store::Store,
};
use crate::runtime::pool::Pool;

/// Clones share everything.
#[derive(Clone)]
pub struct Registry {
    pub address: SocketAddr,
    pub store: Store,
    pub authenticator: Arc<Authenticator>,
    pub accounts: Arc<Accounts>,
    pub certificates: watch::Sender<Arc<Certificates>>,
    /// For writes of large objects.
    pub parsing: Pool,
    /// For certificate requests.
    pub signing: Pool,
}
