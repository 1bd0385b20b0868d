//! Answers that a real API server cannot be made to give on demand.

use std::sync::Arc;

use crate::support::*;

fn agent_facing(answers: &'static [(u16, &'static str)]) -> (Agent, Arc<Script>) {
    let authority = Authority::generate();
    let script = Script::serve(&authority, answers);
    let mut agent =
        Agent::new(&Cluster::new(script.port, authority, "127.0.0.1:0"), "scripted", "");
    agent.start();
    (agent, script)
}

#[test]
fn retry_after_is_obeyed_even_when_a_reload_comes() {
    let (agent, script) = agent_facing(&[(429, "Too many requests, please try again later.")]);
    script.wait_for_requests(1);
    agent.reconfigure("labels.a = 1");
    let asked = script.wait_for_requests(3);
    assert!(asked.windows(2).all(|pair| pair[1] - pair[0] >= seconds(2)), "{asked:?}");
}

#[test]
fn garbage_neither_stops_the_agent_nor_forges_log_lines() {
    let (mut agent, script) = agent_facing(&[
        (500, "boom"),
        (502, "<html>\nFORGED \x1b[31m</html>"),
        (200, "{\"metadata\": 7"),
        (200, "[]"),
        (404, "404 page not found"),
    ]);
    script.wait_for_requests(6);
    agent.wait_for_problem("ApiUnavailable");
    assert_has(agent.log(), "<html> FORGED  [31m");
    assert_eq!(agent.log().matches("unavailable").count(), 1, "{}", agent.log());
    agent.stop();
}
