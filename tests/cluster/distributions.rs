//! The stock API server, with the flags, rights and networks of clusters other than kubeadm's.

use std::process::Command;

use hostlet::cluster::ApiError;
use hyper::Method;

use crate::{cluster, support::*};

fn write_authority(agent: &Agent, cluster: &Cluster) -> String {
    agent.write("ca.crt", &cluster.authority.certificate);
    agent.file("ca.crt").display().to_string()
}

#[test]
fn a_service_accounts_token_joins_with_only_the_bootstrap_rights() {
    let cluster = cluster();
    cluster.kubectl("create serviceaccount bootstrapper");
    for role in [
        "system:node-bootstrapper",
        "system:certificates.k8s.io:certificatesigningrequests:nodeclient",
    ] {
        cluster.kubectl(&format!("create clusterrolebinding as-{role} --clusterrole={role} --serviceaccount=default:bootstrapper"));
    }
    let token = cluster.kubectl("create token bootstrapper");
    assert!(cluster.with_token(&token).try_get("/api/v1/nodes").is_err());

    let by_token = Agent::unjoined(cluster, "by-token", "");
    let join = format!(
        "join {} --token {token} --ca-file {}",
        cluster.url(),
        write_authority(&by_token, cluster)
    );
    assert_has(by_token.run(&join).ok(), "Joined as system:node:by-token");

    let by_file = format!("join --kubeconfig {}", cluster.kubeconfig(&token).display());
    let agent = Agent::unjoined(cluster, "by-file", "");
    assert_has(agent.run(&by_file).ok(), "Joined as system:node:by-file");
    assert_has(agent.run(&by_file).ok(), "Already joined");

    let live = json!({"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"kubeletVersion": "v1.34.0"}});
    cluster.admin.create("/api/v1/nodes", json!({"metadata": {"name": "in-use"}, "status": live}));
    let intruder = Agent::unjoined(cluster, "in-use", "");
    assert_has(intruder.run(&by_file).stderr, "belongs to a kubelet");
    assert_eq!(std::fs::read_dir(intruder.file("state")).unwrap().count(), 0);
}

#[test]
fn a_k3s_token_joins_beside_the_cas_file() {
    let command = cluster().join_command();
    let token = command.split_whitespace().nth(3).unwrap();
    let agent = Agent::unjoined(cluster(), "k3s", "");
    let authority = write_authority(&agent, cluster());
    let hash = run(&format!("sha256sum {authority} | cut -c1-64"));
    let join = format!("join {} --token K10{}::{token}", cluster().url(), hash.trim());
    assert_has(agent.run(&join).stderr, "does not publish its CA at /cacerts");
    agent.run(&format!("{join} --ca-file {authority}")).ok();
}

#[test]
fn a_host_whose_only_way_out_is_a_proxy_joins_and_keeps_using_it() {
    let host = Network::new();
    host.add_nic("eth0", "198.18.40");
    let port = free_port();
    let mut agent = Agent::unjoined(cluster(), "behind-proxy", "");
    agent.write(
        "tinyproxy.conf",
        &format!(
            "Port {port}\nListen 198.18.40.1\nTimeout 600\nMaxClients 20\nBasicAuth pat hunter2\n"
        ),
    );
    let mut tinyproxy = Command::new("tinyproxy");
    let proxy = Process::spawn(
        tinyproxy.arg("-dc").arg(agent.file("tinyproxy.conf")),
        &agent.file("proxy.log"),
    );
    wait_until("the proxy", || std::net::TcpStream::connect(("198.18.40.1", port)).is_ok());
    agent.prefix = host.prefix();

    let command = cluster().join_command();
    let rest = command.splitn(3, ' ').last().unwrap();
    let join = |variables: &[(&str, &str)]| {
        let mut join = agent.command(&format!("join {}:{} {rest}", test_ip(), cluster().port));
        try_run(join.envs(variables.iter().copied()))
    };
    let shown = format!("through the proxy http://198.18.40.1:{port}");
    let url = |password| format!("http://pat:{password}@198.18.40.1:{port}");
    let exempt = join(&[("HTTPS_PROXY", &url("hunter2")), ("NO_PROXY", "198.18.0.0/16")]);
    assert_has(exempt.stderr, "Network is unreachable");
    assert_has(join(&[("HTTPS_PROXY", &url("wrong"))]).stderr, &shown);
    assert_has(join(&[("https_proxy", &url("hunter2"))]).ok(), &shown);

    agent.start().wait_until_current();
    assert_eq!(
        cluster().admin.node("behind-proxy").unwrap().status.addresses[0].address,
        "198.18.40.2"
    );
    for text in [agent.log(), agent.run("doctor").ok(), agent.run("status").ok()] {
        assert_has(&text, &shown);
        assert!(!text.contains("hunter2"));
    }
    drop(proxy);
    assert_has(agent.wait_for_problem("ApiUnavailable"), &shown);
}

#[test]
fn a_server_whose_own_certificate_is_the_authority_is_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name| folder.path().join(name).display().to_string();
    for name in ["server", "other"] {
        run(&format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=server -addext subjectAltName=DNS:pinned.test -keyout {0}.key -out {0}.crt",
            file(name)
        ));
    }
    // The control plane's own clients go on using its usual certificate, under another name.
    let cluster = Kubernetes::start_with(&format!(
        "--tls-sni-cert-key={0}.crt,{0}.key:pinned.test",
        file("server")
    ));
    let mut agent = Agent::new(&cluster, "pinning", "");
    let kubeconfig = std::fs::read_to_string(agent.file("kubeconfig")).unwrap();
    agent.write(
        "kubeconfig",
        &kubeconfig.replace(r#""server":"#, r#""tls-server-name":"pinned.test","server":"#),
    );
    let pin = |agent: &Agent, name| {
        std::fs::copy(format!("{}.crt", file(name)), agent.file("ca.crt")).unwrap()
    };
    pin(&agent, "other");
    assert!(!agent.start().wait_for_problem("UntrustedServer").contains("Other("));
    pin(&agent, "server");
    agent.wait_until_current();
}

#[test]
fn doctor_says_why_the_api_server_cannot_call_and_a_v1_caller_is_served() {
    // As on k3s and MicroK8s: kubelets are verified, and the API server calls them with an X.509 v1
    // certificate from a CA of its own.
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().display();
    run(&format!(
        "cd {path}; new='openssl req -newkey rsa:2048 -nodes'
         $new -x509 -subj /CN=clients -keyout ca.key -out ca.crt
         $new -subj /O=system:masters/CN=apiserver -keyout client.key | openssl x509 -req -CA ca.crt -CAkey ca.key -out client.crt"
    ));
    assert_has(run(&format!("openssl x509 -text -in {path}/client.crt")), "Version: 1");
    let cluster = Kubernetes::start_with(&format!(
        "--kubelet-certificate-authority=ca.crt --kubelet-client-certificate={path}/client.crt --kubelet-client-key={path}/client.key"
    ));
    let agent = Agent::registered(&cluster, "called", "");
    let doctor = |config: &str| {
        agent.configure(config);
        agent.run("reload").ok();
        agent.wait_until_current();
        agent.run(&format!("doctor --admin-kubeconfig {}", cluster.admin_kubeconfig.display()))
    };
    assert_has(doctor("").stdout, "endpoint.request_certificate = true");

    agent.write("serving.pem", &cluster.authority.issue_for_server(&[&test_ip()]));
    let signed = "endpoint.certificate = '../serving.pem'";
    for _ in 0..2 {
        assert_has(doctor(signed).stdout, "Set endpoint.client_ca");
    }
    agent.wait_for_log("issued by \"CN=clients\"");
    assert_eq!(agent.log().matches("Refused a certificate").count(), 1);
    let both = format!("{signed}\nendpoint.client_ca = '{path}/ca.crt'");
    assert_has(doctor(&both).ok(), "The API server reaches this host's endpoint");

    let behind_nat = doctor(&format!("{both}\nnode.addresses = '198.18.99.99'"));
    assert_eq!(behind_nat.code, Some(1));
    assert_has(behind_nat.stdout, "Behind NAT");
}

#[test]
fn the_policy_keeps_daemonsets_off_hostlets() {
    const SETS: &str = "/apis/apps/v1/namespaces/default/daemonsets";
    let cluster = Kubernetes::start_with(
        "--feature-gates=MutatingAdmissionPolicy=true --runtime-config=api/all=true",
    )
    .with_controllers("");
    let agent = Agent::registered(&cluster, "db", "");
    cluster.admin.create("/api/v1/nodes", json!({"metadata": {"name": "worker"}}));
    let daemon_set = |name: &str, mut pod: Value| {
        pod["containers"] = json!([{"name": "main", "image": "none"}]);
        pod["tolerations"] = json!([{"operator": "Exists"}]);
        let labels = json!({"app": name});
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}})
    };
    cluster.admin.create(SETS, daemon_set("earlier", json!({})));
    let report = agent
        .run(&format!("doctor --admin-kubeconfig {}", cluster.admin_kubeconfig.display()))
        .ok();
    let offer = report.lines().find_map(|line| line.split_once("hostlet manifests")).unwrap().1;
    cluster.kubectl(&format!(
        "apply -f <({} manifests {})",
        binary(),
        offer.split('|').next().unwrap()
    ));
    wait_until("the policy to be in force", || {
        let trial =
            cluster.admin.create(&format!("{SETS}?dryRun=All"), daemon_set("trial", json!({})));
        trial["spec"]["template"]["spec"]["affinity"].is_object()
    });

    let required = |terms: Value| json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}});
    let terms_of = |pod: &Value| {
        let required =
            &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        required["nodeSelectorTerms"].as_array().cloned().unwrap_or_default()
    };
    let any = json!({"matchExpressions": [{"key": "absent", "operator": "DoesNotExist"}]});
    let by_name =
        json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["x"]}]});
    let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": any}]});
    for (name, pod, count) in [
        ("plain", json!({}), 1),
        ("preferring", json!({"affinity": {"nodeAffinity": preferred}}), 1),
        ("many-terms", required(json!(vec![&any; 20])), 1),
        ("by-name", required(json!([by_name, any])), 1),
        ("nowhere", required(json!([{}])), 0),
        ("for-hostlets", json!({"nodeSelector": {"hostlet.dev/host": "true"}}), 1),
    ] {
        let path = format!("{SETS}/{name}");
        let given = terms_of(&pod);
        let created = cluster.admin.create(SETS, daemon_set(name, pod.clone()));
        let preferences = |pod: &Value| {
            pod["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
                .clone()
        };
        assert_eq!(preferences(&created["spec"]["template"]["spec"]), preferences(&pod));
        let mut kept = terms_of(&created["spec"]["template"]["spec"]);
        for term in kept.iter_mut().filter_map(Value::as_object_mut) {
            term.retain(|_, rules| {
                let rules = rules.as_array_mut().unwrap();
                rules.retain(|rule| rule["key"] != "hostlet.dev/host");
                !rules.is_empty()
            });
        }
        assert!(given.is_empty() || kept == given, "{name}: {kept:?}");
        let edited = cluster.admin.patch(&path, json!({"metadata": {"labels": {"edited": ""}}}));
        assert_eq!(edited["metadata"]["generation"], 1, "{name}");
        wait_until("its status", || cluster.admin.get(&path)["status"]["observedGeneration"] == 1);
        assert_eq!(cluster.admin.get(&path)["status"]["desiredNumberScheduled"], count, "{name}");
    }
}

#[test]
fn a_service_account_stands_in_for_a_certificate_and_writes_only_its_own_node() {
    let cluster = cluster();
    let admin = &cluster.admin;
    cluster.kubectl(&format!("apply -f <({} manifests --host-accounts)", binary()));
    cluster.kubectl("-n hostlet-hosts create serviceaccount account");
    cluster.kubectl("-n hostlet-hosts create serviceaccount neighbour");
    admin.create("/api/v1/nodes", json!({"metadata": {"name": "neighbour"}}));
    let token = cluster.kubectl("-n hostlet-hosts create token account");
    let host = cluster.with_token(&token);
    let is_denied = |method: Method, path: &str, body: Value| {
        let answer = host.send(method, &format!("{path}?dryRun=All"), &body);
        matches!(answer, Err(ApiError::Refused { code: 403, message }) if message.contains("a host"))
    };
    let label = |key: &str| json!({"metadata": {"labels": {key: ""}}});
    wait_until("the policy", || is_denied(Method::PATCH, "/api/v1/nodes/neighbour", label("a")));

    let join = |agent: &Agent| {
        agent.run(&format!(
            "join {} --token {token} --ca-file {}",
            cluster.url(),
            write_authority(agent, cluster)
        ))
    };
    assert_has(join(&Agent::unjoined(cluster, "impostor", "")).stderr, "is for Node account");
    let mut agent = Agent::unjoined(cluster, "account", "labels.rack = 1");
    assert_has(join(&agent).ok(), "Joined as the service account of account");
    agent.start().wait_until_current();
    admin.wait_for_event("account", "Registered");
    admin.wait_for_renewals("account", 1);
    assert_eq!(admin.fetch("/api/v1/nodes/account/proxy/healthz").code, 200);
    agent.run("doctor").ok();

    let own = "/api/v1/nodes/account";
    let about_neighbour =
        json!({"metadata": {"name": "e"}, "involvedObject": {"kind": "Node", "name": "neighbour"}});
    for (method, path, body) in [
        (Method::POST, "/api/v1/nodes", json!({"metadata": {"name": "another"}})),
        (Method::POST, "/api/v1/nodes", json!({"metadata": {"generateName": "account"}})),
        (Method::PATCH, "/api/v1/nodes/neighbour/status", json!({"status": {"phase": "Pending"}})),
        (Method::PATCH, own, label("node-role.kubernetes.io/control-plane")),
        (Method::PATCH, &format!("{own}/status"), label("node-restriction.kubernetes.io/trusted")),
        (Method::PATCH, own, json!({"spec": {"taints": []}})),
        (
            Method::POST,
            "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases",
            json!({"metadata": {"name": "neighbour"}}),
        ),
        (Method::POST, "/api/v1/namespaces/default/events", about_neighbour),
        (
            Method::POST,
            "/api/v1/namespaces/hostlet-hosts/serviceaccounts/neighbour/token",
            json!({}),
        ),
    ] {
        assert!(is_denied(method, path, body.clone()), "{path} {body}");
    }
    assert!(host.try_get("/api/v1/pods").is_err());

    // A lost file makes it renew at once, as a token's age does.
    std::fs::remove_file(agent.file("state/kubeconfig")).unwrap();
    agent.run("reload").ok();
    wait_until("a new token", || agent.file("state/kubeconfig").exists());
    agent.start().wait_until_current();
}

#[test]
fn connections_to_a_server_without_http_2_are_reused() {
    let cluster = Kubernetes::start_with("--disable-http2-serving");
    let relay = Relay::to(cluster.port);
    let mut agent = Agent::new(&cluster, "old-protocol", "");
    agent.connect_through(&cluster, &relay.url());
    agent.start().wait_until_current();
    let before = relay.connections();
    for n in 0..20 {
        agent.reconfigure(&format!("labels.n = {n}"));
        cluster.admin.wait_for_label("old-protocol", "n", Some(&n.to_string()));
    }
    assert!(relay.connections() < before + 10, "{before} to {}", relay.connections());
}
