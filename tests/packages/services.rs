//! The packaged services other than the agent.

use crate::{
    machine::{Format, Machine},
    support::*,
};

#[test]
fn the_registry_is_off_until_enabled_and_then_takes_its_own_host() {
    let machine = Machine::boot();
    let port = free_port();
    machine.install(Format::Deb, 1);
    assert_eq!(
        machine.try_run("systemctl is-active hostlet-registry hostlet-controller").stdout,
        "inactive\ninactive\n"
    );

    machine.write(
        "/etc/hostlet/hostlet.d/10.toml",
        &format!("registry.listen = {port}\nendpoint.listen = 0\nnode.name = 'self'"),
    );
    machine.run("systemctl restart hostlet; systemctl enable --now hostlet-registry");
    assert_has(machine.run("$(hostlet registry token)"), "Registered as Node self");
    machine.run("hostlet registry backup /root/registry.db");
    assert_eq!(
        machine.run("find /var/lib/hostlet-registry ! -user hostlet-registry -o -perm /077"),
        ""
    );

    machine.install(Format::Deb, 2);
    machine.run("hostlet status --wait 40s");
    let admin = Api::of(&machine.path("/var/lib/hostlet-registry/registry/admin.kubeconfig"));
    assert_has(
        admin.fetch("/api/v1/nodes/self/proxy/logs/?query=hostlet").body,
        "Registered as Node self",
    );
}

#[test]
fn the_controller_runs_as_its_own_user() {
    let cluster = crate::cluster();
    let machine = Machine::boot();
    machine.install(Format::Deb, 1);
    machine.write(
        "/etc/hostlet/hostlet.d/10.toml",
        "controller.kubeconfig = '/etc/hostlet/controller/kubeconfig'",
    );
    write_kubeconfig(
        &machine.path("/etc/hostlet/controller"),
        &cluster.url(),
        &cluster.authority,
        &cluster.authority.issue("hostlet-controller", "none", |_| {}),
    );
    machine.write("/root/manifests.yaml", &machine.run("hostlet manifests"));
    cluster.kubectl(&format!("apply -f {}", machine.path("/root/manifests.yaml").display()));
    machine.run(
        "chgrp -R hostlet-controller /etc/hostlet/controller; chmod 750 /etc/hostlet/controller",
    );
    machine.run("systemctl enable --now hostlet-controller");
    machine.write("/etc/hostlet/hostlet.d/20.toml", "controller.prune = 1");
    machine.run("systemctl reload hostlet-controller");
    let logged = |line| {
        machine.journal("-u hostlet-controller _UID=$(id -u hostlet-controller)").contains(line)
    };
    wait_until("it to lead and reload", || logged("This controller leads") && logged("Reloaded"));
}
