//! What the Node says of hosts that differ from this one.

use hostlet::model::{quantity::Quantity, text::abbreviate_list};

use crate::{cluster, support::*};

#[test]
fn the_address_is_the_one_that_reaches_the_server_and_follows_changes() {
    let host = Network::new();
    host.add_nic("nat", "198.18.10");
    host.add_nic("lan", "198.18.11");
    host.ip("route add default via 198.18.10.1");
    host.ip(&format!("route add {} via 198.18.11.1", test_ip()));
    host.ip("address add fd00:11::2/64 dev lan nodad");
    host.ip("address add fd00:11::1/64 dev lan nodad preferred_lft 0");
    let mut agent = Agent::new(cluster(), "addressed", "node.resync = '1s'");
    agent.connect_through(cluster(), &format!("https://{}:{}", test_ip(), cluster().port));
    agent.prefix = host.prefix();
    let expect = |addresses: &str| {
        cluster()
            .admin
            .wait_for_node("addressed", addresses, |node| abbreviate_list(node.ips()) == addresses)
    };
    agent
        .start()
        .wait_for_log("Advertising 198.18.11.2, fd00:11::2, because lan reaches the API server");
    assert_eq!(expect("198.18.11.2, fd00:11::2").status.addresses.len(), 2);

    host.ip("address add 198.18.1.1/32 dev lan");
    host.ip("address delete fd00:11::2/64 dev lan");
    expect("198.18.11.2");

    agent.reconfigure("node.addresses = ['198.18.10.0/24']");
    expect("198.18.10.2");
    let verified = format!(
        "openssl s_client -connect 198.18.10.2:{} </dev/null | openssl x509 -text",
        agent.port()
    );
    assert_has(run(&verified), "DNS:addressed, IP Address:198.18.10.2");
}

#[test]
fn no_default_route_is_needed_and_a_changed_address_leaves_nothing_behind() {
    let host = Network::new();
    host.add_nic("eth0", "198.18.12");
    let route = format!("route add {} via 198.18.12.1", test_ip());
    host.ip(&route);
    let mut agent = Agent::new(cluster(), "readdressed", "node.resync = '1s'");
    agent.connect_through(cluster(), &format!("https://{}:{}", test_ip(), cluster().port));
    agent.prefix = host.prefix();
    agent.start().wait_until_current();
    host.ip("address delete 198.18.12.2/24 dev eth0");
    host.ip("address add 198.18.12.3/24 dev eth0");
    host.ip(&route);
    cluster().admin.wait_for_node("readdressed", "to move", |node| {
        abbreviate_list(node.ips()) == "198.18.12.3"
    });
}

#[test]
fn capacity_follows_hotplug_and_a_containers_limits() {
    let mut agent = Agent::new(cluster(), "sized", "node.resync = '1s'");
    let meminfo = |gib: u64| {
        let kib = gib << 20;
        format!("MemTotal: {kib} kB\nMemFree: 1024 kB\nMemAvailable: {} kB\n", kib / 4 * 3)
    };
    agent.write("meminfo", &meminfo(64));
    agent.write("cgroup/system.slice/hostlet.service/memory.max", "67108864");
    agent.disguise(&format!(
        "mount --bind {} /proc/meminfo; mount --bind {} /sys/fs/cgroup",
        agent.file("meminfo").display(),
        agent.file("cgroup").display()
    ));
    let expect = |resource: &str, amount: Quantity| {
        cluster()
            .admin
            .wait_for_node("sized", resource, |node| node.status.capacity[resource] == amount)
    };
    agent.start();
    assert_eq!(expect("memory", Quantity::bytes(64 << 30)).is_true("MemoryPressure"), Some(false));

    std::fs::write(agent.file("meminfo"), meminfo(128)).unwrap();
    expect("memory", Quantity::bytes(128 << 30));

    agent.write("cgroup/memory.max", "2147483648");
    agent.write("cgroup/cpu.max", "50000 100000");
    expect("memory", Quantity::bytes(2 << 30));
    expect("cpu", Quantity::thousandths(500));

    agent.write("cgroup/memory.current", "2147000000");
    assert_eq!(
        cluster().admin.wait_for_condition("sized", "MemoryPressure", Some(true)).is_true("Ready"),
        Some(true)
    );
    cluster().admin.wait_for_event("sized", "HostHasInsufficientMemory");
}

#[test]
fn odd_host_strings_do_not_stop_registration() {
    let name = format!("{}.example", "a".repeat(70));
    let mut agent = Agent::new(cluster(), &name, "");
    agent.disguise(
        r#"fake /etc/os-release 'PRETTY_NAME="7 (Core) \xff\x01"'; fake /etc/machine-id ''"#,
    );
    agent.start().wait_until_current();
    let node =
        cluster().admin.wait_for_label(&name, "kubernetes.io/hostname", Some(&"a".repeat(63)));
    assert_has(node.status.node_info.os_image, "7 (Core)");
}

#[test]
fn a_devices_label_goes_only_when_the_device_does() {
    const GPU: &str = "feature.node.kubernetes.io/pci-0302_10de.present";
    let admin = &cluster().admin;
    let mut agent = Agent::new(cluster(), "gpu", "");
    agent.write("pci/devices/0/class", "0x030200");
    agent.write("pci/devices/0/vendor", "0x10de");
    let pci = agent.file("pci").display().to_string();
    agent.disguise(&format!("mount --bind {pci} /sys/bus/pci"));
    agent.start().wait_until_current();
    let watch = admin.watch_node("gpu");
    agent.stop();
    agent.start().wait_until_current();
    run(&format!("cd {pci}; mv devices aside; touch devices"));
    agent.start().wait_until_current().wait_for_log("pci cannot be read");
    run(&format!("cd {pci}; rm devices; mv aside devices"));
    agent.run("reload").ok();
    agent.wait_until_current();
    assert!(watch.so_far().iter().all(|node| node.metadata.labels.contains_key(GPU)));

    run(&format!("rm -r {pci}/devices/0"));
    agent.run("reload").ok();
    admin.wait_for_label("gpu", GPU, None);
}

#[test]
fn a_mount_that_was_read_only_heals() {
    let folder = tempfile::tempdir().unwrap();
    let point = folder.path().display();
    run(&format!("mount -t tmpfs -o ro,size=1m tmpfs {point}"));
    let _agent = Agent::registered(
        cluster(),
        "mounted",
        &format!("[[checks]]\ncondition = 'Data'\nmount = '{point}/'\ninterval = '100ms'"),
    );
    for (action, said) in [
        ("true", "read-only"),
        ("mount -o remount,rw @", "passes"),
        ("fallocate -l 1m @/a", "5% of its space"),
        ("umount -l @", "not mounted"),
    ] {
        run(&action.replace('@', &point.to_string()));
        cluster().admin.wait_for_node("mounted", said, |node| {
            node.condition("Data").is_some_and(|c| c.message.contains(said))
        });
    }
}
