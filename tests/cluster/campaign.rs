//! Faults in a seeded order, with the same things checked after each.
//!
//! CAMPAIGN_SEED picks the order and the moments. CAMPAIGN_ROUNDS is how often each fault comes.

use std::{fs, thread::sleep, time::Duration};

use nix::sys::signal::Signal;

use crate::support::*;

const NODE: &str = "victim";
const WRONG_ANSWERS: &[(u16, &str)] =
    &[(409, "{}"), (500, "boom"), (200, "{\"metadata\": 7"), (429, "slow down"), (200, "\0")];

type Fault = (&'static str, fn(&mut Campaign));

const FAULTS: [Fault; 12] = [
    ("kill the server", |c| {
        c.moment();
        match &c.site {
            Site::Kubernetes(cluster, _) => {
                cluster.kill_api_server();
                cluster.start_api_server();
            }
            Site::Registry(registry) => registry.restart(),
        }
    }),
    ("freeze the server", |c| {
        c.signal_server(Signal::SIGSTOP);
        c.change();
        sleep(seconds(11));
        c.signal_server(Signal::SIGCONT);
    }),
    ("silence the connection", |c| c.relay.silence()),
    ("answer wrongly", |c| {
        let script = Script::serve(&c.site.authority, WRONG_ANSWERS);
        c.relay.switch_to(script.port);
        c.change();
        script.wait_for_requests(WRONG_ANSWERS.len() + 1);
        c.relay.switch_to(c.site.port);
    }),
    ("delete the Node", |c| {
        c.site.admin.delete(&format!("/api/v1/nodes/{NODE}"));
        c.theirs.clear();
    }),
    ("edit the Node", |c| {
        let labels = json!({"pool": null, "member": null, "hostlet.dev/host": "no"});
        c.site.admin.patch_node(
            NODE,
            json!({"metadata": {"labels": labels, "annotations": {"hostlet.dev/owned": "{"}}}),
        );
    }),
    ("step the clock", |c| {
        for offset in ["-1h", "+1d"] {
            c.agent.write("clock", offset);
            c.change();
            let renewed = || {
                c.site.admin.wait_for_renewals(NODE, 1)["spec"]["renewTime"]
                    .as_str()
                    .unwrap()
                    .to_owned()
            };
            assert!(
                c.site.admin.lease(NODE).unwrap()["spec"]["renewTime"].as_str().unwrap().to_owned()
                    < renewed()
            );
        }
        c.agent.write("clock", "+0");
    }),
    ("fill the state folder during a rotation", |c| {
        c.make_rotation_due();
        assert!(fs::write(c.agent.file("state/filler"), vec![0; 2 << 20]).is_err());
        c.agent.start().wait_for_problem("StateFolder");
        c.site.admin.wait_for_renewals(NODE, 1);
        fs::remove_file(c.agent.file("state/filler")).unwrap();
    }),
    ("wipe the state folder", |c| {
        drop(run(&format!("find {} -mindepth 1 -delete", c.agent.file("state").display())))
    }),
    ("kill the agent", |c| (0..5).for_each(|_| c.kill_agent())),
    ("kill the agent during a rotation", |c| {
        c.make_rotation_due();
        c.agent.start();
        (0..5).for_each(|_| c.kill_agent());
    }),
    ("kill the controller", |c| {
        c.moment();
        c.site.restart();
    }),
];

struct Campaign {
    agent: Agent,
    relay: Relay,
    site: Site,
    rng: fastrand::Rng,
    /// Names the one label that the file has now, and the one that the set has.
    step: u32,
    /// The labels of another writer.
    theirs: Vec<String>,
}

impl Campaign {
    fn moment(&mut self) {
        sleep(Duration::from_millis(self.rng.u64(..120)));
    }

    fn change(&mut self) {
        self.step += 1;
        self.agent.configure(&format!(
            "node.resync = '1s'\nlabels.pool = 'a'\nlabels.file-{} = 1",
            self.step
        ));
    }

    fn signal_server(&self, signal: Signal) {
        match &self.site {
            Site::Kubernetes(cluster, _) => {
                cluster.api_server.lock().unwrap().as_ref().unwrap().signal(signal)
            }
            Site::Registry(registry) => registry.host().signal(signal),
        }
    }

    fn make_rotation_due(&mut self) {
        self.agent.kill();
        self.agent.store_credential(&self.site, &self.relay.url(), -100_000, 3000);
    }

    fn kill_agent(&mut self) {
        self.moment();
        self.agent.kill();
        self.agent.stored_certificate();
        self.change();
        self.agent.start();
    }

    fn suffer(&mut self, fault: fn(&mut Self), number: usize) {
        self.theirs.push(format!("theirs-{number}"));
        self.site
            .admin
            .patch_node(NODE, json!({"metadata": {"labels": {format!("theirs-{number}"): ""}}}));
        let labels =
            json!({format!("set-{}", number.wrapping_sub(1)): null, format!("set-{number}"): ""});
        self.site.edit_set("set", json!({"template": {"labels": labels}}));
        self.change();
        self.agent.signal(Signal::SIGHUP);
        fault(self);

        let mut expected =
            vec![format!("file-{}", self.step), format!("set-{number}"), "member".into()];
        expected.extend(self.theirs.clone());
        expected.sort();
        wait_for(&format!("exactly {expected:?}"), seconds(90), || {
            let node =
                self.site.admin.node(NODE).filter(|node| node.is_true("Ready") == Some(true))?;
            let plain =
                node.metadata.labels.keys().filter(|key| !key.contains('/') && *key != "pool");
            (plain.eq(&expected) && node.metadata.labels["hostlet.dev/host"] == "true")
                .then_some(())
        });
        self.agent.run("status --wait 90s").ok();
        assert!(self.agent.stored_certificate().not_after > jiff::Timestamp::now());
        assert!(![self.agent.log(), self.site.controller().log()].concat().contains("panicked"));
    }
}

fn campaign(site: Site) {
    let setting = |name, default| {
        std::env::var(name).map_or(default, |text: String| text.parse::<u64>().unwrap())
    };
    let mut agent = Agent::unjoined(&site, NODE, "labels.pool = 'a'");
    let relay = Relay::to(site.port);
    let state = agent.file("state").display().to_string();
    run(&format!("mkdir {state}; mount -t tmpfs -o size=1m tmpfs {state}"));
    agent.store_credential(&site, &relay.url(), -300, 10_000_000);
    agent.write("clock", "+0");
    let library = run("ls /usr/lib/*/faketime/libfaketimeMT.so.1");
    let clock = format!(
        "env LD_PRELOAD={library} FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 \
         FAKETIME_TIMESTAMP_FILE={}",
        agent.file("clock").display()
    );
    agent.prefix = clock.split_whitespace().map(Into::into).collect();
    agent.start().wait_until_current();
    site.add_set("set", spec_with_label(Some(1), "member", ""));

    let mut rng = fastrand::Rng::with_seed(setting("CAMPAIGN_SEED", 1));
    let mut faults = FAULTS.repeat(setting("CAMPAIGN_ROUNDS", 1) as usize);
    rng.shuffle(&mut faults);
    let mut campaign = Campaign { agent, relay, site, rng, step: 0, theirs: Vec::new() };
    for (number, (name, fault)) in faults.into_iter().enumerate() {
        println!("{number}: {name}");
        campaign.suffer(fault, number);
    }
    run(&format!("umount --lazy {state}"));
}

#[test]
fn on_kubernetes() {
    campaign(Site::on(Kubernetes::start().with_controllers("").with_bootstrap(), ""));
}

#[test]
fn on_the_registry() {
    campaign(Site::Registry(Registry::start()));
}

#[test]
fn reloads_and_reconnects_leak_neither_memory_nor_descriptors() {
    let registry = Registry::start();
    let relay = Relay::to(registry.port);
    let mut agent = Agent::new(&registry, "steady", "");
    agent.connect_through(&registry, &relay.url());
    agent.start().wait_until_current();
    let state = hostlet::runtime::state::StateDir::at(agent.file("state"));
    let reload = |n: usize| {
        agent.configure(&format!("[[checks]]\ncondition = 'C'\nkernel_log = 'x{n}'"));
        hostlet::agent::control::reload(&state).unwrap().unwrap();
    };
    let after = |hundreds: usize| {
        for n in 0..hundreds * 100 {
            let connections = relay.connections();
            relay.switch_to(registry.port);
            wait_until("a new connection", || (reload(n), relay.connections() > connections).1);
            (1..10).for_each(reload);
        }
        agent.wait_until_current();
        (agent.status_figure("RssAnon"), agent.descriptors())
    };
    let (warm, descriptors) = after(1);
    let (last, descriptors_then) = after(10);
    assert!(
        last < warm + 512 && descriptors_then <= descriptors + 2,
        "{warm} to {last} KiB, {descriptors} to {descriptors_then}"
    );
}
