//! Host names, clones, reboots and kubelets: one Node has one holder.

use hostlet::plan::adoption::holder;

use crate::{cluster, support::*};

fn host(name: &str, machine: &str, boot: &str) -> Agent {
    let mut agent = Agent::new(cluster(), name, &format!("labels.boot = '{boot}'"));
    boot_as(&mut agent, machine, boot);
    agent
}

fn boot_as(agent: &mut Agent, machine: &str, boot: &str) {
    agent.disguise(&format!(
        "fake /etc/machine-id {machine}; fake /proc/sys/kernel/random/boot_id {boot}"
    ));
    agent.start();
}

fn set_host_name(agent: &mut Agent, host_name: &str) {
    agent.write("hostlet.d/00-test.toml", "endpoint.listen = 0");
    agent.disguise(&format!("echo {host_name} >/proc/sys/kernel/hostname"));
}

#[test]
fn the_host_name_is_lowered_and_a_change_of_it_makes_no_second_node() {
    let mut agent = Agent::new(cluster(), "dbhost01", "");
    agent.use_admin_credential(cluster());
    set_host_name(&mut agent, "DBHost01");
    agent.start().wait_until_current();
    agent.stop();
    set_host_name(&mut agent, "renamed");
    assert_eq!(agent.start().wait_until_current().status()["name"], "dbhost01");
    assert_eq!(cluster().admin.node("renamed"), None);
}

#[test]
fn a_host_name_that_cannot_name_a_node_is_refused_at_once() {
    let mut agent = Agent::new(cluster(), "db-01", "");
    set_host_name(&mut agent, "db_01");
    for command in ["check", "run"] {
        let output = agent.run(command);
        assert_eq!(output.code, Some(78));
        assert_has(output.stderr, "Set node.name");
    }
}

#[test]
fn rivals_write_nothing_until_the_holder_is_silent() {
    let admin = &cluster().admin;
    let mut first = host("contested", "machine-a", "one");
    first.wait_until_current();
    let watch = admin.watch_node("contested");
    let rivals = [host("contested", "machine-a", "clone"), host("contested", "machine-b", "other")];
    for rival in &rivals {
        assert_has(rival.wait_for_problem("NameTaken"), "machine id machine-a, boot id one");
    }
    first.stop();
    first.start().wait_until_current();
    admin.delete("/api/v1/nodes/contested");
    // Longer than a rival waits for a silent holder.
    admin.wait_for_renewals("contested", 6);
    assert!(watch.so_far().iter().all(|node| node.metadata.labels["boot"] == "one"));

    first.kill();
    let silent_since = std::time::Instant::now();
    watch.until(seconds(90), |node| node.metadata.labels["boot"] != "one");
    assert!(silent_since.elapsed() >= seconds(35));
    let winner = holder(&admin.node("contested").unwrap()).unwrap().to_owned();
    assert_eq!(admin.wait_for_renewals("contested", 2)["spec"]["holderIdentity"], winner);
    assert_eq!(rivals.iter().filter(|rival| rival.status()["registered"] == true).count(), 1);
    assert_has(first.start().wait_for_problem("NameTaken"), &winner);
}

#[test]
fn a_rebooted_host_does_not_wait_and_clones_with_two_names_are_two_nodes() {
    let mut agent = host("rebooted", "cloned", "one");
    let twin = host("rebooted-twin", "cloned", "twin");
    agent.wait_until_current();
    twin.wait_until_current();
    wait_until("the state to be stored", || agent.file("state/node.json").exists());
    boot_as(&mut agent, "cloned", "two");
    cluster().admin.wait_for_node("rebooted", "to have rebooted", |node| {
        node.status.node_info.boot_id == "two"
    });
    assert!(!agent.log().contains("held by"), "{}", agent.log());
}

#[test]
fn a_kubelets_node_is_left_alone() {
    let _kubelet = Kubelet::start(cluster(), "kubelets");
    cluster().admin.wait_for_condition("kubelets", "Ready", Some(true));
    let mut agent = Agent::new(cluster(), "kubelets", "");
    assert_has(agent.start().wait_for_problem("KubeletNode"), "node.mode = \"companion\"");
    wait_until("the port to be released", || agent.status()["port"].is_null());
    agent.stop();
    let ours = cluster()
        .audit("kubelets")
        .into_iter()
        .filter(|r| r["userAgent"].as_str().unwrap().starts_with("hostlet"));
    assert!(
        ours.map(|record| record["verb"].clone())
            .all(|verb| ["get", "list", "watch"].contains(&verb.as_str().unwrap()))
    );
}
