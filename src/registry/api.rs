//! Takes each request through authentication and authorization to what answers it.

use std::sync::Arc;

use hyper::{Method, StatusCode, body::Incoming};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    context::Registry,
    discovery,
    field::text,
    policy::{self, Attributes},
    proxy,
    reads::{self, View},
    request::Request,
    scale,
    status::{Result, Status, json_reply},
    watch, writes,
};
use crate::{
    cluster::paths,
    endpoint::Route,
    https::{
        Handler, Peer, guard,
        reply::{self, JSON, Reply},
    },
    model::user::{NOT_BEFORE, User},
    pki::{self, Certificate},
};

impl Handler for Registry {
    async fn handle(&self, request: hyper::Request<Incoming>, peer: &Peer) -> Reply {
        self.answer(request, peer).await.unwrap_or_else(|status| status.reply())
    }
}

impl Registry {
    async fn answer(&self, request: hyper::Request<Incoming>, peer: &Peer) -> Result<Reply> {
        let (head, body) = request.into_parts();
        let certificate = peer
            .certificate(&self.certificates.borrow().authority.roots)
            .filter(|c| self.authenticator.accepts(c));
        let user = match &certificate {
            Some(certificate) => {
                Some(User::authenticated(&certificate.common_name, &certificate.organizations))
            }
            None => Peer::bearer_token(&head.headers)
                .and_then(|token| self.authenticator.by_token(token)),
        };
        // A Node could name the registry as its address, and have the proxy call itself.
        let user = user.filter(|user| !user.is_in(policy::PROXY));
        user.iter().for_each(|_| peer.mark_authorized());
        let path = Some(head.uri.path()).filter(|_| head.method == Method::GET);
        if let Some(reply) = path.and_then(|path| self.public(path)) {
            return Ok(reply);
        }
        let user = user.ok_or_else(|| Status::new(StatusCode::UNAUTHORIZED, "Unauthorized"))?;
        if let Some(document) = path.and_then(discovery::document) {
            return Ok(json_reply(StatusCode::OK, &document));
        }
        let request = Request::parse(head)?;
        let review = discovery::REVIEWS.iter().find(|(version, kind)| {
            *version == request.api_version
                && request.asked.verb == "create"
                && request.asked.resource == format!("{}s", kind.to_lowercase())
        });
        if let Some((version, kind)) = review {
            authorize(&user, &request)?;
            let status = self.review(kind, &user, &request.read(body).await?["spec"])?;
            let answer = json!({
                "apiVersion": version,
                "kind": kind,
                "metadata": {},
                "spec": {},
                "status": status,
            });
            return Ok(json_reply(StatusCode::CREATED, &answer));
        }
        self.serve(&user, certificate, &request, body).await
    }

    async fn serve(
        &self,
        user: &User,
        certificate: Option<Arc<Certificate>>,
        request: &Request,
        body: Incoming,
    ) -> Result<Reply> {
        let kind = request.kind()?;
        authorize(user, request)?;
        let not_allowed = |why| Err(Status::new(StatusCode::METHOD_NOT_ALLOWED, why));
        let plentiful = kind.expiry.is_some();
        let authenticator = self.authenticator.clone();
        let is_allowed = move || {
            certificate.as_ref().is_none_or(|certificate| authenticator.accepts(certificate))
        };
        let (code, object) = match (request.asked.verb.as_str(), request.asked.subresource.as_str())
        {
            ("get", "proxy") => {
                let reply = Box::pin(proxy::forward(self, request)).await?;
                // The Node sees only the proxy's certificate, so it cannot end a followed log itself.
                if Route::of(&request.rest) == Some(Route::Logs) {
                    return Ok(guard::while_allowed(reply, move || {
                        std::future::ready(is_allowed())
                    }));
                }
                return Ok(reply);
            }
            (_, "proxy") => return not_allowed("the proxy passes on only GET"),
            (verb @ ("get" | "update" | "patch"), "scale") => {
                let set = match verb {
                    "get" => self
                        .store
                        .get(kind, &request.key())
                        .ok_or_else(|| Status::not_found(kind, &request.asked.name))?
                        .json
                        .clone(),
                    _ => {
                        writes::edit(
                            self,
                            user,
                            request,
                            kind,
                            scale::patch(&request.read(body).await?),
                        )
                        .await?
                        .1
                    }
                };
                (StatusCode::OK, scale::of(&set).to_string().into())
            }
            ("get", _) => return reads::get(&self.store, request, &View::of(request, kind)?),
            ("list", _) => return reads::list(&self.store, request, View::of(request, kind)?),
            ("watch", _) => {
                return watch::watch(&self.store, request, View::of(request, kind)?, is_allowed);
            }
            _ if kind.read_only.is_some() => {
                return not_allowed(kind.read_only.unwrap_or_default());
            }
            ("create", _)
                if plentiful
                    && policy::node_of(user)
                        .is_some_and(|node| !self.authenticator.may_create(node)) =>
            {
                return Err(Status::new(
                    StatusCode::TOO_MANY_REQUESTS,
                    "this node is creating objects too fast",
                ));
            }
            ("delete", "") => {
                writes::delete(&self.store, request, kind, &request.read(body).await?).await?
            }
            ("delete", _) => return not_allowed("a subresource cannot be deleted"),
            _ => writes::edit(self, user, request, kind, request.read(body).await?).await?,
        };
        Ok(reply::whole(code, JSON, object))
    }

    /// What anyone may read.
    fn public(&self, path: &str) -> Option<Reply> {
        let document = match path {
            "/healthz" | "/livez" | "/readyz" => return Some(reply::text(StatusCode::OK, "ok")),
            "/version" | "/version/" => discovery::version(),
            paths::CLUSTER_INFO => {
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
            _ => return None,
        };
        Some(json_reply(StatusCode::OK, &document))
    }

    /// The `status` of a review.
    fn review(&self, kind: &str, caller: &User, spec: &Value) -> Result<Value> {
        let malformed = |error| Status::bad_request(format!("the review is malformed: {error}"));
        let verdict = |user: &User| {
            let asked = Option::<Attributes>::deserialize(&spec["resourceAttributes"])
                .map_err(malformed)?;
            Ok(json!({"allowed": policy::allows(user, &asked.unwrap_or_default())}))
        };
        match kind {
            "TokenReview" => Ok(self
                .authenticator
                .by_token(text(&spec["token"]))
                .map_or(json!({}), |user| json!({"authenticated": true, "user": user}))),
            "SelfSubjectReview" => Ok(json!({"userInfo": caller})),
            "SelfSubjectAccessReview" => verdict(caller),
            _ => {
                let not_before = text(&spec["extra"][NOT_BEFORE][0]).parse().ok();
                if self.authenticator.is_revoked(text(&spec["user"]), not_before) {
                    return Ok(json!({"allowed": false, "denied": true, "reason": "revoked"}));
                }
                let groups =
                    Option::deserialize(&spec["groups"]).map_err(malformed)?.unwrap_or_default();
                verdict(&User { username: text(&spec["user"]).into(), groups, ..User::default() })
            }
        }
    }
}

/// Through the proxy, the right to what the Node would ask for is enough: a scraper reads
/// `/metrics` there, and not `/logs`.
fn authorize(user: &User, request: &Request) -> Result<()> {
    let Attributes { verb, resource, subresource, name, .. } = &request.asked;
    let behind = Route::of(&request.rest)
        .filter(|_| subresource == "proxy")
        .map_or(&[][..], Route::subresources);
    let instead = |subresource: &&str| {
        policy::allows(
            user,
            &Attributes { subresource: subresource.to_string(), ..request.asked.clone() },
        )
    };
    if policy::allows(user, &request.asked) || behind.iter().any(instead) {
        return Ok(());
    }
    let what = format!("{resource}/{subresource}");
    Err(Status::forbidden(format!(
        "User {:?} cannot {verb} resource {:?} {name}",
        user.username,
        what.trim_end_matches('/')
    )))
}
