//! What the Node says of hosts that differ from this one.

use std::process::Command;

use hostlet::{
    host::network::AddressMonitor,
    model::{quantity::Quantity, text::abbreviate_list},
};
use nix::sched::{CloneFlags, unshare};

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
    let mut agent = Agent::new(cluster(), "addressed", "node.resync = '1h'");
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
    let mut agent = Agent::new(cluster(), "readdressed", "node.resync = '1h'");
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
    let node = cluster().admin.wait_for_label(&name, "hostlet.dev/hostname", Some(&"a".repeat(63)));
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

#[tokio::test(start_paused = true)]
async fn netlink_tells_of_addresses_and_routes_and_not_of_containers_links() {
    // This thread, and each command that it starts, gets a network of its own.
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    let mut monitor = AddressMonitor::open().unwrap();
    for (script, wakes) in [
        ("ip link add lan up type veth peer name far; ip link set far up", false),
        ("ip address add fe80::9/64 dev far nodad", false),
        ("ip address add 198.18.0.2/24 dev lan", true),
        ("ip address add fd00::2/64 dev lan nodad", true),
        ("ip route add default via 198.18.0.1", true),
        ("ip address delete fd00::2/64 dev lan", true),
        ("ip link set lan down", true),
        ("ip link set lan up", true),
        ("seq -f 'route add 198.19.0.0/16 dev lan metric %g' 5000 | ip -batch -", true),
        ("ip link delete lan", true),
    ] {
        run(script);
        // Each try is cancelled, as a service's loop would cancel it.
        let mut count = 0;
        for _ in 0..40 {
            let wait = tokio::time::timeout(seconds(1) / 20, monitor.changed());
            count += u8::from(wait.await.is_ok());
        }
        assert_eq!(count, u8::from(wakes), "{script}");
    }
}

#[test]
fn the_servers_floating_address_is_not_advertised() {
    let host = Network::new();
    host.add_nic("lan", "198.18.13");
    host.ip("address add 198.18.13.9/32 dev lan");
    let mut agent = Agent::new(cluster(), "balancer", "");
    agent.connect_through(cluster(), "https://198.18.13.9:6443");
    agent.prefix = host.prefix();
    let node: Node = serde_json::from_str(&agent.run("render").ok()).unwrap();
    assert_eq!(abbreviate_list(node.ips()), "198.18.13.2");
}

#[test]
fn a_host_name_is_read_whole() {
    let longest = format!("{}.example", "a".repeat(56));
    let mut agent = Agent::bare("unnamed");
    agent.disguise(&format!("hostname {longest}"));
    let node: Node = serde_json::from_str(&agent.run("render").ok()).unwrap();
    assert_eq!(node.metadata.name, longest);

    agent.disguise(r"printf 'caf\xe9' >/proc/sys/kernel/hostname");
    assert_has(agent.run("render").stderr, "caf\u{fffd}");
}

fn summary(agent: &Agent) -> Value {
    let answer = cluster().admin.fetch_from(agent.port(), "/stats/summary");
    serde_json::from_str::<Value>(&answer.body).unwrap()["node"].take()
}

#[test]
fn a_full_read_only_root_is_no_disk_pressure() {
    let mut agent = Agent::new(cluster(), "imaged", "");
    agent.disguise(&format!(
        r#"mkdir {0}; mount -t tmpfs -o size=1m image {0}; cd {0}
           for entry in /*; do
             if [[ -L $entry ]]; then cp -P $entry .
             elif [[ -d $entry && $entry != /var ]]; then mkdir .$entry; mount --rbind $entry .$entry
             fi
           done
           mkdir var; mount -t tmpfs -o size=1g data var; ! cat /dev/zero >filler
           mount -o remount,ro {0}; set -- chroot {0} "$@""#,
        agent.file("root").display() ));
    agent.start().prefix.clear();
    agent.wait_until_current();
    let node = cluster().admin.node("imaged").unwrap();
    assert_eq!(node.is_true("DiskPressure"), Some(false));
    assert_eq!(node.status.capacity["ephemeral-storage"], Quantity::bytes(1 << 30));
    assert_eq!(summary(&agent)["fs"]["availableBytes"], 1 << 30);
}

#[test]
fn zfs_cache_is_neither_working_set_nor_memory_pressure() {
    const GIB: u64 = 1 << 30;
    let mut agent = Agent::new(cluster(), "zfs", "");
    agent.write("proc/meminfo", "MemTotal: 67108864 kB\nMemFree: 0 kB\nMemAvailable: 0 kB\n");
    agent.write(
        "proc/spl/kstat/zfs/arcstats",
        &format!("c_min 4 {GIB}\nsize 4 {}\nmfu_evictable_data 4 {}\n", 50 * GIB, 48 * GIB),
    );
    agent.disguise(&format!(
        "cd {}; mkdir real; mount -t proc proc real; ls real | grep -vx 'meminfo\\|spl' |
           xargs -I@ ln -s $PWD/real/@ proc/@
         mount --bind proc /proc; mount -t tmpfs none /sys/fs/cgroup",
        agent.file("").display()
    ));
    agent.start().prefix.clear();
    agent.wait_until_current();
    assert_eq!(cluster().admin.node("zfs").unwrap().is_true("MemoryPressure"), Some(false));
    assert_eq!(summary(&agent)["memory"]["workingSetBytes"], 16 * GIB);
}

#[test]
fn mounts_whose_names_are_not_utf_8_are_healthy_and_apart() {
    let config = "[[checks]]\ncondition = 'Data'\nmount = '/mnt/link'";
    let mut agent = Agent::new(cluster(), "latin", config);
    agent.disguise(
        r"mount -t tmpfs none /mnt; ln -s $'\xe9' /mnt/link
          for name in $'\xe8' $'\xe9'; do mkdir /mnt/$name; mount -t tmpfs latin /mnt/$name; done",
    );
    // The agent takes the mounts from PID 1.
    agent.prefix.splice(1..1, ["--pid", "--fork", "--kill-child", "--mount-proc"].map(Into::into));
    agent.start().prefix.clear();
    cluster().admin.wait_for_condition("latin", "Data", Some(false));
    let mut series = metrics::samples(&cluster().admin.fetch_from(agent.port(), "/metrics").body);
    series.retain(|name, _| name.starts_with("node_filesystem_device_error{device=\"latin\""));
    assert_eq!(Vec::from_iter(series.into_values()), [0.0, 0.0]);
}

#[test]
fn a_dead_or_hung_mount_stops_no_command_and_uncovers_no_key() {
    // FUSE with no server hangs while its descriptor is open, and fails once it is closed.
    for (name, then) in [("beside-hung", ""), ("beside-dead", "exec 9>&-")] {
        let mut agent = Agent::new(cluster(), name, "");
        agent.configure(&format!(
            "checks = [{{condition = 'Plain', command = ['true']}}, {{condition = 'Key', command = \
             ['cat', '{}']}}]",
            agent.file("secret").display()
        ));
        agent.disguise(&format!(
            "exec 9<>/dev/fuse
             mount -cin -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 none /mnt; {then}"
        ));
        agent.start();
        cluster().admin.wait_for_condition(name, "Plain", Some(false));
        let node = cluster().admin.wait_for_condition(name, "Key", Some(true));
        assert_has(&node.condition("Key").unwrap().message, "Permission denied");
    }
}

#[test]
fn an_https_check_passes_a_server_with_an_x509_v1_certificate() {
    let port = free_port();
    let config = format!("[[checks]]\ncondition = 'Web'\nhttp = 'https://localhost:{port}/'");
    let mut agent = Agent::new(cluster(), "old-tls", &config);
    let folder = agent.file("");
    let certificate = run(&format!(
        "cd {}; openssl req -new -newkey rsa:2048 -nodes -keyout key -subj /CN=a -out request
         openssl x509 -req -in request -signkey key -out cert; openssl x509 -in cert -text",
        folder.display()
    ));
    assert_has(certificate, "Version: 1");
    let mut server = Command::new("openssl");
    server.args(["s_server", "-www", "-cert", "cert", "-key", "key", "-accept"]);
    server.arg(format!("127.0.0.1:{port}")).current_dir(&folder);
    let _server = Process::spawn(&mut server, &agent.file("server.log"));
    wait_until("the server", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    agent.start();
    cluster().admin.wait_for_condition("old-tls", "Web", Some(false));
}

#[test]
fn a_placeholder_host_name_is_waited_out_and_never_stored() {
    let mut agent = Agent::new(cluster(), "named-late", "");
    agent.write("hostlet.d/00-test.toml", "endpoint.enabled = false");
    agent.disguise("printf localhost >/proc/sys/kernel/hostname");
    assert_has(agent.start().wait_for_problem("NoHostName"), "localhost");
    assert_eq!(cluster().admin.node("localhost"), None);
    assert!(!agent.file("state/node.json").exists());

    run(&format!("nsenter --uts --target {} hostname named-late", agent.pid()));
    cluster().admin.wait_for_condition("named-late", "Ready", Some(true));
}
