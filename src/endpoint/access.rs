//! Who a caller is and what they may read, asked of the API server as a kubelet asks it.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    net::IpAddr,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use hyper::{HeaderMap, Method, StatusCode};
use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use tracing::warn;

use super::{
    cache::{Cache, Lookup},
    route::Route,
};
use crate::{
    cluster::{ApiError, Client, paths},
    https::{
        Peer, guard,
        reply::{self, Reply},
    },
    model::{
        names::NodeName,
        text::one_line,
        user::{NOT_BEFORE, User},
    },
    pki::{Certificate, Roots},
    runtime::task::lock,
};

const TOKEN_TTL: Duration = Duration::from_secs(120);
const PERMISSION_TTL: Duration = Duration::from_secs(300);
const REVIEWS_IN_FLIGHT: usize = 4;
/// A review that says no holds its permits this much longer. So one address can cause 10 such
/// reviews a second in each of its lanes, and all addresses together 40.
const PENALTY: Duration = Duration::from_millis(100);

/// Who has made a request, and how they proved it.
#[derive(Clone)]
pub struct Caller {
    user: Arc<User>,
    proof: Proof,
    ip: IpAddr,
}

#[derive(Clone)]
enum Proof {
    Certificate(Arc<Certificate>),
    Token(Arc<str>),
}

pub enum Denial {
    Unauthenticated,
    Forbidden(String),
    /// The API server could not be asked.
    Unavailable,
}

impl Denial {
    pub fn reply(self) -> Reply {
        match self {
            Self::Unauthenticated => reply::text(StatusCode::UNAUTHORIZED, "Unauthorized\n"),
            Self::Forbidden(what) => {
                reply::text(StatusCode::FORBIDDEN, format!("Forbidden ({what})\n"))
            }
            Self::Unavailable => reply::text(
                StatusCode::SERVICE_UNAVAILABLE,
                "hostlet could not ask the API server about this request\n",
            ),
        }
    }
}

/// Reviews queue by who caused them, so that a flood waits behind itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lane {
    Token {
        from: IpAddr,
        is_jwt: bool,
    },
    Permission {
        from: IpAddr,
    },
    /// A question whose cached yes has expired.
    Renewal,
}

type PermissionKey = (Arc<User>, &'static str, &'static [&'static str]);

pub struct Access {
    pub node: NodeName,
    client: Client,
    /// Keyed by digest, so that no token outlasts its request.
    tokens: Cache<Vec<u8>, Arc<User>>,
    permissions: Cache<PermissionKey, ()>,
    lanes: Mutex<HashMap<Lane, Weak<Semaphore>>>,
    in_flight: Arc<Semaphore>,
    logged_issuers: Mutex<HashSet<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReviewStatus {
    authenticated: bool,
    user: User,
    allowed: bool,
}

impl Access {
    pub fn new(node: NodeName, client: Client) -> Arc<Self> {
        Arc::new(Self {
            node,
            client,
            tokens: Cache::new(TOKEN_TTL),
            permissions: Cache::new(PERMISSION_TTL),
            lanes: Mutex::default(),
            logged_issuers: Mutex::default(),
            in_flight: Arc::new(Semaphore::new(REVIEWS_IN_FLIGHT)),
        })
    }

    pub async fn authenticate(
        &self,
        headers: &HeaderMap,
        peer: &Peer,
        roots: &Roots,
    ) -> Result<Caller, Denial> {
        if let Some(certificate) = peer.certificate(roots).filter(|c| !c.common_name.is_empty()) {
            let mut user =
                User::authenticated(&certificate.common_name, &certificate.organizations);
            user.extra.insert(NOT_BEFORE.into(), vec![certificate.not_before.to_string()]);
            return Ok(Caller {
                user: user.into(),
                proof: Proof::Certificate(certificate),
                ip: peer.ip,
            });
        }
        let Some(token) = Peer::bearer_token(headers) else {
            self.log_refused_certificate(peer);
            return Err(Denial::Unauthenticated);
        };
        let user = self.user_of(token, peer.ip).await?;
        Ok(Caller { user, proof: Proof::Token(token.into()), ip: peer.ip })
    }

    /// Once for each issuer. Anyone can make up issuers, so only the first few are logged.
    fn log_refused_certificate(&self, peer: &Peer) {
        const MAX_ISSUERS: usize = 16;
        let Some(certificate) = peer.unverified_certificate() else { return };
        let issuer = one_line(&certificate.issuer, 200);
        let mut logged = lock(&self.logged_issuers);
        if logged.len() < MAX_ISSUERS && logged.insert(issuer.clone()) {
            warn!(
                "Refused a certificate from {}, issued by {issuer:?}. If it has not expired and that is the \
                 API server, set endpoint.client_ca to that CA.",
                peer.ip
            );
        }
    }

    async fn user_of(&self, token: &str, from: IpAddr) -> Result<Arc<User>, Denial> {
        let review = async {
            let verdict = self.review(paths::TOKEN_REVIEWS, json!({"token": token})).await?;
            Ok(if verdict.authenticated { Some(Arc::new(verdict.user)) } else { None })
        };
        let key = digest(&SHA256, token.as_bytes()).as_ref().to_vec();
        let lane = Lane::Token { from, is_jwt: token.starts_with("eyJ") };
        self.decide(&self.tokens, key, lane, review).await?.ok_or(Denial::Unauthenticated)
    }

    pub async fn authorize(
        &self,
        caller: &Caller,
        method: &Method,
        route: Route,
    ) -> Result<(), Denial> {
        let user = &caller.user;
        let verb = verb(method);
        let subresources = route.subresources();
        let review = async {
            for subresource in subresources {
                let attributes = json!({
                    "verb": verb, "version": "v1", "resource": "nodes",
                    "subresource": subresource, "name": self.node,
                });
                let spec = json!({
                    "user": user.username, "uid": user.uid, "groups": user.groups,
                    "extra": user.extra, "resourceAttributes": attributes,
                });
                if self.review(paths::ACCESS_REVIEWS, spec).await?.allowed {
                    return Ok(Some(()));
                }
            }
            Ok(None)
        };
        let question = (user.clone(), verb, subresources);
        let lane = Lane::Permission { from: caller.ip };
        self.decide(&self.permissions, question, lane, review).await?.ok_or_else(|| {
            let user = &user.username;
            let subresources = subresources.join(" ");
            let what = format!(
                "user={user}, verb={verb}, resource=nodes, subresource(s)=[{subresources}]"
            );
            Denial::Forbidden(what)
        })
    }

    /// `reply`, cut off as soon as a new request by `caller` would be refused.
    pub fn guard(self: &Arc<Self>, reply: Reply, caller: Caller, route: Route) -> Reply {
        let access = self.clone();
        guard::while_allowed(reply, move || {
            let access = access.clone();
            let caller = caller.clone();
            async move {
                let is_authenticated = match &caller.proof {
                    Proof::Certificate(certificate) => certificate.is_valid_at(Timestamp::now()),
                    Proof::Token(token) => access.user_of(token, caller.ip).await.is_ok(),
                };
                is_authenticated && access.authorize(&caller, &Method::GET, route).await.is_ok()
            }
        })
    }

    /// The cached verdict, or else that of `review`, run when its lane's turn comes.
    async fn decide<K: Eq + Hash + Clone, V: Clone>(
        &self,
        cache: &Cache<K, V>,
        key: K,
        lane: Lane,
        review: impl Future<Output = Result<Option<V>, ApiError>>,
    ) -> Result<Option<V>, Denial> {
        let lane = match cache.get(&key) {
            Lookup::Fresh(verdict) => return Ok(verdict),
            Lookup::Expired => self.lane(Lane::Renewal),
            Lookup::Unknown => self.lane(lane),
        };
        let lane_permit = lane.clone().acquire_owned().await;
        if let Lookup::Fresh(verdict) = cache.get(&key) {
            return Ok(verdict);
        }
        let review_permit = self.in_flight.clone().acquire_owned().await;
        // A task holds the permits, so that a caller who hangs up still incurs the penalty.
        let (waive_penalty, penalty_waived) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            if penalty_waived.await.is_err() {
                tokio::time::sleep(PENALTY).await;
            }
            drop((lane_permit, review_permit));
        });
        let verdict = Box::pin(review).await.or(Err(Denial::Unavailable))?;
        cache.put(key, verdict.clone());
        if verdict.is_some() {
            let _ = waive_penalty.send(());
        }
        Ok(verdict)
    }

    fn lane(&self, lane: Lane) -> Arc<Semaphore> {
        let mut lanes = lock(&self.lanes);
        lanes.retain(|_, queue| queue.strong_count() > 0);
        lanes.get(&lane).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::new(Semaphore::new(1));
            lanes.insert(lane, Arc::downgrade(&queue));
            queue
        })
    }

    async fn review(&self, path: &str, spec: Value) -> Result<ReviewStatus, ApiError> {
        #[derive(Deserialize)]
        struct Review {
            status: ReviewStatus,
        }
        let review: Review = self.client.write(Method::POST, path, &json!({"spec": spec})).await?;
        Ok(review.status)
    }
}

fn verb(method: &Method) -> &'static str {
    match *method {
        Method::GET | Method::HEAD => "get",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ => "create",
    }
}
