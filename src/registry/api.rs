//! Takes each request through authentication, its caller's budget and authorization, to what
//! answers it.

use std::time::Duration;

use hyper::{Method, StatusCode, body::Incoming, http::request::Parts};
use serde_json::{Value, json};

use super::{
    authenticator::Credential,
    body,
    budget::{Priority, Ticket},
    context::Registry,
    discovery,
    kind::{Kind, Subresource},
    limits::Role,
    policy::{self, Attributes, Verb},
    proxy, reads,
    request::Request,
    reviews::{self, Review},
    status::{Result, Status, json_reply},
    view::View,
    watch,
    writes::{self, Job},
};
use crate::{
    cluster::paths,
    endpoint::Route,
    https::{
        Handler, Peer,
        reply::{self, JSON, Reply},
    },
    model::user::User,
    pki,
};

/// A 429 is held back this long, which slows a client that does not wait as it is told to.
const REFUSAL_DELAY: Duration = Duration::from_millis(100);
/// A selector takes up to this many bytes, once parsed, for each byte of its text.
const SELECTOR_EXPANSION: usize = 32;

/// Who sent a request.
struct Caller {
    credential: Credential,
    user: User,
}

impl Handler for Registry {
    async fn handle(&self, request: hyper::Request<Incoming>, peer: &Peer) -> Reply {
        let (head, mut body) = request.into_parts();
        let status = match self.answer(head, &mut body, peer).await {
            Ok(reply) => return reply,
            Err(status) => status,
        };
        if status.code != StatusCode::UNAUTHORIZED {
            body::discard(body).await;
        }
        if status.code == StatusCode::TOO_MANY_REQUESTS {
            tokio::time::sleep(REFUSAL_DELAY).await;
        }
        status.reply()
    }
}

impl Registry {
    async fn authenticate(&self, head: &Parts, peer: &Peer) -> Option<Caller> {
        let certificate = peer.signed_certificate(&self.certificates.borrow().authority.roots);
        let mut credential = certificate
            .map(Credential::Certificate)
            .filter(|credential| self.authenticator.accepts(credential));
        if credential.is_none() {
            let token = Peer::bearer_token(&head.headers)?;
            if self.authenticator.by_token(token).is_none() {
                // It may have been made a moment ago.
                self.authenticator.refresh().await.ok()?;
            }
            credential = self.authenticator.by_token(token);
        }
        let caller = credential.map(|credential| Caller { user: credential.user(), credential });
        // A Node could name the registry as its address, and have the proxy call itself.
        caller.filter(|caller| !caller.user.is_in(policy::PROXY))
    }

    async fn answer(&self, head: Parts, body: &mut Incoming, peer: &Peer) -> Result<Reply> {
        if head.headers.keys().any(|name| name.as_str().starts_with("impersonate-")) {
            return Err(Status::forbidden("the registry lets no user impersonate another"));
        }
        let is_get = head.method == Method::GET;
        let Some(caller) = self.authenticate(&head, peer).await else {
            let reply = if is_get { self.public(head.uri.path()).await } else { None };
            return reply.ok_or_else(Status::unauthorized);
        };
        peer.mark_authorized();
        let account = self.accounts.enter(&caller.user, &caller.credential, peer.connection());
        if is_get && let Some(reply) = self.public(head.uri.path()).await {
            return Ok(reply);
        }
        if is_get && let Some(document) = discovery::document(head.uri.path()) {
            return Ok(answer_with(account.admit(Priority::Normal)?, StatusCode::OK, &document));
        }
        let mut request = Request::parse(head)?;
        let is_heartbeat = policy::is_heartbeat(&caller.user, &request.asked);
        let mut ticket =
            account.admit(if is_heartbeat { Priority::Heartbeat } else { Priority::Normal })?;
        if matches!(request.asked.verb, Verb::List | Verb::Watch) {
            ticket.reserve(request.head.uri.query().map_or(0, str::len) * SELECTOR_EXPANSION)?;
            ticket.work(|| request.read_selectors()).await?;
        }
        let is_asked = |review: &Review| {
            review.api_version() == request.api_version && review.plural() == request.asked.resource
        };
        if request.asked.verb == Verb::Create
            && let Some(review) = Review::ALL.into_iter().find(is_asked)
        {
            authorize(&caller.user, &request)?;
            let bytes = body::receive(body, reviews::MAX_BODY_BYTES, &mut ticket).await?;
            let answer = || {
                let asked = body::parse(&request, &bytes)?;
                review.answer(&self.authenticator, &caller.user, &asked["spec"])
            };
            let answer = ticket.work(answer).await?;
            return Ok(answer_with(ticket, StatusCode::CREATED, &answer));
        }
        let kind = request.kind()?;
        authorize(&caller.user, &request)?;
        match (request.asked.verb, request.subresource()) {
            (Verb::Get, Some(Subresource::Proxy)) => {
                Box::pin(proxy::forward(self, &request, ticket)).await
            }
            (_, Some(Subresource::Proxy)) => {
                Err(Status::not_allowed("the proxy passes on only GET"))
            }
            (Verb::Get | Verb::List | Verb::Watch, _) => {
                self.read(&caller.user, &request, kind, ticket).await
            }
            (Verb::Delete, Some(_)) => Err(Status::not_allowed("a subresource cannot be deleted")),
            _ => self.write(caller, request, kind, body, ticket).await,
        }
    }

    async fn read(
        &self,
        user: &User,
        request: &Request,
        kind: &'static Kind,
        ticket: Ticket,
    ) -> Result<Reply> {
        let role = ticket.role();
        if role == Role::Token && !kind.is_private {
            let show = || (kind.shown_to_tokens)(&self.store.get(kind, &request.key())?.json);
            let shown = ticket.work(show).await;
            let shown = shown.ok_or_else(|| Status::not_found(kind, &request.asked.name))?;
            return Ok(answer_with(ticket, StatusCode::OK, &shown));
        }
        let reads_only_its_own = kind.is_private && matches!(role, Role::Node | Role::Token);
        let owner = if reads_only_its_own { Some(user.username.clone()) } else { None };
        let view = View::of(request, kind, owner)?;
        let store = &self.store;
        match request.asked.verb {
            Verb::List => reads::list(store, request, view, ticket).await,
            Verb::Watch => watch::watch(store, request, view, ticket).await,
            _ => reads::get(store, request, view, ticket).await,
        }
    }

    async fn write(
        &self,
        caller: Caller,
        request: Request,
        kind: &'static Kind,
        body: &mut Incoming,
        mut ticket: Ticket,
    ) -> Result<Reply> {
        if let Some(why) = kind.read_only {
            return Err(Status::not_allowed(why));
        }
        let body = body::receive(body, kind.max_bytes * 2, &mut ticket).await?;
        let Caller { credential, user } = caller;
        // A body can be slow enough to outlast its credential.
        if !self.authenticator.accepts(&credential) {
            return Err(Status::unauthorized());
        }
        let job = Job { registry: self.clone(), credential, user, request, kind, body };
        let (code, json) = writes::write(job, &mut ticket).await?;
        Ok(reply::whole(code, JSON, ticket.answer(json)))
    }

    /// What anyone may read.
    async fn public(&self, path: &str) -> Option<Reply> {
        let document = match path {
            "/healthz" | "/livez" | "/readyz" => return Some(reply::text(StatusCode::OK, "ok")),
            "/version" | "/version/" => discovery::version(),
            paths::CLUSTER_INFO => self.cluster_info().await,
            _ => return None,
        };
        Some(json_reply(StatusCode::OK, &document))
    }

    async fn cluster_info(&self) -> Value {
        // A token may have been made a moment ago. The loop that revokes reports any failure.
        let _ = self.authenticator.refresh().await;
        let kubeconfig = self.certificates.borrow().cluster_info.clone();
        let mut data = json!({"kubeconfig": kubeconfig});
        for token in self.authenticator.tokens() {
            data[pki::discovery::signature_key(&token)] =
                pki::discovery::sign(&token, &kubeconfig).into();
        }
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "cluster-info", "namespace": "kube-public"},
            "data": data,
        })
    }
}

fn answer_with(ticket: Ticket, code: StatusCode, document: &Value) -> Reply {
    reply::whole(code, JSON, ticket.answer(document.to_string().into()))
}

/// The proxy also takes the right that the Node itself would ask for, so a scraper reads
/// `/metrics` through it, and not `/logs`.
fn authorize(user: &User, request: &Request) -> Result<()> {
    let allows_instead = |subresource: &&str| {
        let asked = Attributes { subresource: subresource.to_string(), ..request.asked.clone() };
        policy::allows(user, &asked)
    };
    if policy::allows(user, &request.asked) {
        return Ok(());
    }
    if request.subresource() == Some(Subresource::Proxy)
        && Route::of(&request.rest)
            .is_some_and(|route| route.subresources().iter().any(allows_instead))
    {
        return Ok(());
    }
    let Attributes { verb, resource, subresource, name, .. } = &request.asked;
    let what = format!("{resource}/{subresource}");
    let what = what.trim_end_matches('/');
    Err(Status::forbidden(format!(
        "User {:?} cannot {verb} resource {what:?} {name}",
        user.username
    )))
}
