//! What this host needs in order to register.

use hyper::{Method, header::DATE};
use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};
use serde_json::{Value, json};

use super::findings::Findings;
use crate::{
    agent::{control, credential},
    cli::options::Setup,
    cluster::{ApiError, Client, Credential, CredentialFiles, paths, watch},
    https,
    identity::signing,
    model::{
        declared::Mode,
        lease::NODE_NAMESPACE,
        meta::Partial,
        names::NodeName,
        problem::{Problem, Reason},
        signing::SigningRequest,
        status::StatusReport,
    },
};

/// Certificates start five minutes early, so this leaves a margin.
const MAX_SKEW: SignedDuration = SignedDuration::from_secs(60);

/// An error is a finding that keeps the later ones from being made.
pub async fn examine(setup: &Setup, findings: &mut Findings) -> Result<(), Problem> {
    let Setup { name, config, state, .. } = setup;
    let agent = control::status(state).ok();
    findings.note(port(setup, agent.as_ref()));

    let client =
        Client::new(credential::load_unless_left(config, state, &mut CredentialFiles::default())?);
    let credential = client.credential();
    let failed = |action, failure| client.explain(name.as_str(), action, &failure);

    // Asked without trust or a certificate, since a wrong clock is what would break both.
    let stranger = Client::new(Credential::trusting_anyone(credential.server.clone())?);
    match stranger.request(Method::GET, "/version", Vec::new()).await {
        Err(failure @ ApiError::Unavailable { .. }) => {
            return Err(failed("reach the server", failure));
        }
        answer => {
            findings.note(Ok(format!("{} is reachable", credential.server.describe())));
            let date = |answer: hyper::Response<_>| {
                DateTimeParser::new().parse_timestamp(answer.headers().get(DATE)?.as_bytes()).ok()
            };
            let answer = match answer {
                Ok(answer) => Ok(answer),
                Err(_) => client.request(Method::GET, "/version", Vec::new()).await,
            };
            if let Some(theirs) = answer.ok().and_then(date) {
                findings.note(clock(Timestamp::now(), theirs));
            }
        }
    }
    match client.find::<Partial>(&paths::node(name)).await {
        Ok(_) | Err(ApiError::Refused { .. }) => {
            findings.note(Ok("The server's certificate is trusted, and it accepts ours".into()))
        }
        Err(failure) => return Err(failed("read the Node", failure)),
    }
    findings.note(identity(&credential, name));
    findings.note(
        rights(&client, name, config.node.mode)
            .await
            .map_err(|failure| failed("review its rights", failure))?,
    );

    let requests = watch::list::<SigningRequest>(&client, paths::SIGNING_REQUESTS, "")
        .await
        .unwrap_or_default()
        .0;
    let prefix = signing::name_prefix(name);
    let pending = requests
        .iter()
        .filter(|request| request.is_pending() && request.metadata.name.starts_with(&prefix));
    pending.for_each(|request| findings.fail(&signing::pending(&request.metadata.name)));

    let Some(agent) = agent else {
        findings.warn(&Problem::new(
            Reason::NoAgent,
            "No agent is running",
            "sudo systemctl start hostlet",
        ));
        return Ok(());
    };
    agent
        .problems
        .iter()
        .filter(|problem| problem.reason != Reason::CertificatePending)
        .for_each(|problem| findings.fail(problem));
    Ok(())
}

fn port(setup: &Setup, agent: Option<&StatusReport>) -> Result<String, Problem> {
    let Some(endpoint) = &setup.config.endpoint else {
        return Ok("The endpoint is off".into());
    };
    if let Some(port) = agent.and_then(|agent| agent.port) {
        return Ok(format!("The agent listens on port {port}"));
    }
    https::bind(endpoint.listen)
        .map(|_| format!("The endpoint can listen on {}", endpoint.listen))
        .map_err(|error| {
            let remedy = "If a kubelet has it, set node.mode = \"companion\". Otherwise set \
                          endpoint.listen.";
            Problem::new(
                Reason::NoEndpoint,
                format!("Cannot listen on {}: {error}", endpoint.listen),
                remedy,
            )
        })
}

fn clock(ours: Timestamp, theirs: Timestamp) -> Result<String, Problem> {
    let skew = SignedDuration::from_secs(ours.as_second() - theirs.as_second());
    if skew.abs() <= MAX_SKEW {
        return Ok("The clock agrees with the server's".into());
    }
    let cause = format!(
        "The clock is {:#} {} the server's",
        skew.abs(),
        if skew.is_positive() { "ahead of" } else { "behind" }
    );
    Err(Problem::new(Reason::ClockSkew, cause, "Synchronise both: sudo timedatectl set-ntp true"))
}

fn identity(credential: &Credential, name: &NodeName) -> Result<String, Problem> {
    if let Some(other) = credential.node_name().filter(|other| *other != name.as_str()) {
        let remedy = format!("Set node.name = \"{other}\", or join again.");
        return Err(Problem::new(
            Reason::Forbidden,
            format!("The credential is for Node {other}, not {name}"),
            remedy,
        ));
    }
    match credential.identity.as_ref().map(|identity| &identity.certificate) {
        Some(c)
            if c.not_after.duration_since(Timestamp::now())
                < c.not_after.duration_since(c.not_before) / 12 =>
        {
            let cause = format!(
                "The certificate expires at {}, and should have been replaced by now",
                c.not_after
            );
            Err(Problem::new(
                Reason::CertificateExpiring,
                cause,
                "Keep the agent running so that it rotates, or replace cluster.kubeconfig.",
            ))
        }
        _ => Ok(format!("The credential is {credential}")),
    }
}

/// One thing that the agent does.
struct Right {
    verb: &'static str,
    group: &'static str,
    resource: &'static str,
    subresource: &'static str,
    namespace: &'static str,
}

const NODES: Right =
    Right { verb: "", group: "", resource: "nodes", subresource: "", namespace: "" };
const LEASES: Right =
    Right { group: "coordination.k8s.io", resource: "leases", namespace: NODE_NAMESPACE, ..NODES };
const EVERY_AGENTS_RIGHTS: &[Right] = &[
    Right { verb: "get", ..NODES },
    Right { verb: "watch", ..NODES },
    Right { verb: "patch", ..NODES },
    Right { verb: "patch", subresource: "status", ..NODES },
    Right { verb: "create", resource: "events", namespace: "default", ..NODES },
];
const OWNERS_RIGHTS: &[Right] = &[
    Right { verb: "create", ..NODES },
    Right { verb: "get", ..LEASES },
    Right { verb: "create", ..LEASES },
    Right { verb: "update", ..LEASES },
    Right { verb: "create", group: "authentication.k8s.io", resource: "tokenreviews", ..NODES },
    Right {
        verb: "create",
        group: "authorization.k8s.io",
        resource: "subjectaccessreviews",
        ..NODES
    },
];

/// As `kubectl auth can-i` takes it.
impl std::fmt::Display for Right {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        for (separator, part) in [('.', self.group), ('/', self.subresource)] {
            if !part.is_empty() {
                write!(f, "{separator}{part}")?;
            }
        }
        Ok(())
    }
}

async fn rights(
    client: &Client,
    name: &NodeName,
    mode: Mode,
) -> Result<Result<String, Problem>, ApiError> {
    let mut missing = Vec::new();
    for right in
        EVERY_AGENTS_RIGHTS.iter().chain(if mode == Mode::Owner { OWNERS_RIGHTS } else { &[] })
    {
        if right.resource == "pods" && client.credential().host_account.is_some() {
            continue;
        }
        let attributes = json!({
            "verb": right.verb,
            "group": right.group,
            "resource": right.resource,
            "subresource": right.subresource,
            "namespace": right.namespace,
            "name": if right.verb == "create" { "" } else { name.as_str() },
        });
        let review = json!({"spec": {"resourceAttributes": attributes}});
        let review: Value = client.write(Method::POST, paths::OWN_ACCESS_REVIEWS, &review).await?;
        if review["status"]["allowed"] != true {
            missing.push(right.to_string());
        }
    }
    if missing.is_empty() {
        return Ok(Ok("It has the rights that the agent needs".into()));
    }
    let cause = format!("The credential may not {}", missing.join(", "));
    Ok(Err(Problem::new(Reason::Forbidden, cause, "Join with a token, or grant it those rights.")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skew_is_named_with_its_direction() {
        let at = |second| Timestamp::from_second(second).unwrap();
        assert!(clock(at(30), at(0)).is_ok());
        assert_eq!(
            clock(at(0), at(3600)).unwrap_err().cause,
            "The clock is 1h behind the server's"
        );
    }
}
