//! What others do to the agent costs the API server and the journal only so much.

use std::time::Instant;

use crate::{cluster, support::*};

fn writes(name: &str) -> usize {
    let is_write = |request: &&String| {
        ["create", "update", "patch"].iter().any(|verb| request.starts_with(verb))
    };
    cluster().requests(name).iter().filter(is_write).count()
}

#[test]
fn a_fight_with_a_controller_that_deletes_the_node_stays_within_the_limits() {
    let admin = &cluster().admin;
    let started = Instant::now();
    let agent = Agent::registered(cluster(), "fought", "");
    // Each return costs a create and an Event, so this is more than the burst.
    for _ in 0..110 {
        admin.wait_for_node("fought", "to return", |_| true);
        admin.delete("/api/v1/nodes/fought");
    }
    let elapsed = usize::try_from(started.elapsed().as_secs()).unwrap() + 1;
    let writes = writes("fought");
    // The Lease never waits, so its last few writes may not have been made up for yet.
    assert!((200..=205 + elapsed).contains(&writes), "{writes} in {elapsed} s");
    assert!(agent.log().lines().count() <= 300 + elapsed);
    agent.wait_until_current();
}

#[test]
fn a_request_that_meets_goaway_is_sent_again() {
    let cluster = Kubernetes::start_with("--goaway-chance=0.02");
    let agent = Agent::registered(&cluster, "goaway", "");
    let port = agent.port();
    // No answer about one caller serves another, so each request is a review at the API server.
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..50 {
                    let caller = cluster.user(&format!("user-{}", serial()), "system:masters");
                    assert_eq!(caller.fetch_from(port, "/healthz").code, 200);
                    assert_eq!(caller.fetch_from(port, "/configz").code, 200);
                }
            });
        }
    });
}

#[test]
fn the_most_checks_and_commands_fit_in_the_units_descriptors() {
    let command = "command = ['sleep', '0.5']\ntimeout = '30s'";
    let checks = (0..256).map(|n| format!("[[checks]]\ncondition = 'C{n}'\n{command}\n"));
    let commands = (0..64).map(|n| {
        format!(
            "[[label_commands]]\ncommand = ['sh', '-c', 'sleep 0.5; echo l{n}']\ntimeout = '30s'\n"
        )
    });
    let mut agent = Agent::new(cluster(), "fullest", &checks.chain(commands).collect::<String>());
    agent.prefix = ["prlimit", "--nofile=1024:1024"].map(Into::into).into();
    agent.start();
    cluster().admin.wait_for_node("fullest", "to have every result", |node| {
        (0..256).all(|n| node.is_true(&format!("C{n}")) == Some(false))
            && (0..64).all(|n| node.metadata.labels.contains_key(&format!("l{n}")))
    });
    assert!(!agent.log().contains("Too many open files"), "{}", agent.log());
}
