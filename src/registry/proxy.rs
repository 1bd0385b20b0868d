//! `nodes/NAME/proxy`. Where a Node says it is, is only its claim, so whoever answers there must
//! hold the key that the Node has published, and gets nothing of the caller's.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use http_body_util::BodyExt;
use hyper::{StatusCode, body::Bytes, header::CONTENT_TYPE};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::timeout;

use super::{
    budget::Ticket,
    context::Registry,
    kinds,
    request::Request,
    status::{Result, Status},
};
use crate::{
    cluster::{ApiError, Connection, Server},
    config::KUBELET_PORT,
    endpoint::INTENDED_NODE,
    https::reply::{self, Reply},
    model::{node::Node, token::KeyHash},
    pki::{Certificate, tls},
    plan::{addresses::is_global, keys::ENDPOINT_KEY},
    runtime::exposition,
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// Longer than the endpoint may search the journal before it answers.
const ANSWER_DEADLINE: Duration = Duration::from_secs(40);

/// What the connection to a Node counts as against the caller's bytes in transit, and what its
/// answer adds. A Node that is down holds only the first.
const CONNECTION_BYTES: usize = 16 << 10;
const ANSWER_BYTES: usize = 256 << 10;
const ESCAPED_IN_PATHS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A registry that listens on `loopback` can have no hosts but its own, and dials only that.
fn destination(node: &Node, loopback: bool) -> Result<(SocketAddr, KeyHash)> {
    let ip = if loopback {
        Some(IpAddr::from(Ipv4Addr::LOCALHOST))
    } else {
        node.ips().find(|&ip| is_global(ip.to_canonical()))
    };
    let port = match node.status.daemon_endpoints.kubelet_endpoint.port {
        0 => Some(KUBELET_PORT),
        port => port.try_into().ok(),
    };
    let address = ip
        .zip(port)
        .ok_or_else(|| Status::bad_request("the Node has no address that may be dialled"))?;
    let key = node.metadata.annotations.get(ENDPOINT_KEY).and_then(|hash| hash.parse().ok());
    Ok((
        address.into(),
        key.ok_or_else(|| {
            Status::new(StatusCode::SERVICE_UNAVAILABLE, "the Node has published no endpoint key")
        })?,
    ))
}

pub async fn forward(registry: &Registry, request: &Request, mut ticket: Ticket) -> Result<Reply> {
    let name = &request.asked.name;
    let node = registry
        .store
        .get(&kinds::NODES, &request.key())
        .ok_or_else(|| Status::not_found(&kinds::NODES, name))?;
    ticket.reserve(CONNECTION_BYTES)?;
    let is_loopback = registry.address.ip().is_loopback();
    let (address, key) = ticket.work(move || destination(&node.parse(), is_loopback)).await?;
    let failed = |why: String| {
        Status::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("cannot reach Node {name} at {address}: {why}"),
        )
    };
    let identity = registry.certificates.borrow().proxy.clone();
    let tls = tls::client_with_verifier(Some(&identity), move |chain| {
        Certificate::parse(&chain[0]).is_ok_and(|leaf| leaf.key_hash() == key)
    });
    let server = Server::parse(&address.to_string(), None)
        .ok_or_else(|| failed("its address is not valid".into()))?;
    let query = request.head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let path = utf8_percent_encode(request.rest.trim_start_matches('/'), ESCAPED_IN_PATHS);
    let onward = hyper::Request::get(format!("/{path}{query}")).header(INTENDED_NODE, name);

    let exchange = async {
        let connection = timeout(
            CONNECT_DEADLINE,
            Connection::open(&server, tls.map_err(ApiError::unavailable)?),
        )
        .await
        .map_err(ApiError::unavailable)??;
        let answer = timeout(
            ANSWER_DEADLINE,
            connection.send(onward.body(Bytes::new()).map_err(ApiError::unavailable)?),
        )
        .await;
        Ok((answer.map_err(ApiError::unavailable)??, connection))
    };
    let (answer, connection) = exchange.await.map_err(|failure| match failure {
        ApiError::Untrusted(_) => failed("what answers there does not hold the Node's key".into()),
        failure => failed(failure.to_string()),
    })?;
    if answer.status().is_redirection() {
        return Err(Status::new(
            StatusCode::BAD_GATEWAY,
            "the Node answered with a redirect, which is never followed",
        ));
    }
    ticket.reserve(ANSWER_BYTES)?;
    // No header is passed back, so a Node cannot serve a page under the registry's name.
    let given = answer.headers().get(CONTENT_TYPE);
    let content_type = [reply::JSON, exposition::CONTENT_TYPE]
        .into_iter()
        .find(|known| given.is_some_and(|given| given == known));
    let status = answer.status();
    let body = answer.into_body().map_err(move |error| {
        let _open_while_it_streams = (&connection, &ticket);
        std::io::Error::other(error)
    });
    Ok(reply::with_body(status, content_type.unwrap_or(reply::TEXT), body.boxed_unsync()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::node::Address;

    #[test]
    fn a_node_cannot_point_the_registry_at_its_own_host_or_link() {
        let at = |ip: &str, loopback| {
            let mut node = Node::named("a");
            node.status.addresses.push(Address::internal(ip.parse().unwrap()));
            node.metadata.annotations.insert(ENDPOINT_KEY.into(), KeyHash([0; 32]).to_string());
            destination(&node, loopback).ok().map(|(address, _)| address.to_string())
        };
        assert_eq!(at("192.0.2.1", false).unwrap(), "192.0.2.1:10250");
        assert_eq!(at("192.0.2.1", true).unwrap(), "127.0.0.1:10250");
        for ip in ["127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0", "169.254.0.1", "fe80::1"] {
            assert_eq!(at(ip, false), None, "{ip}");
        }
    }
}
