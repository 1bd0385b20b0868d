//! Damaged input for each parser that is hostlet's own. FUZZ_ROUNDS makes the run longer.

use fastrand::Rng;
use hostlet::host::{self, host_fs::HostFs};
use hyper::Request;

use crate::{cluster, parsers::PARSERS, support::*};

fn rounds(share: usize) -> usize {
    std::env::var("FUZZ_ROUNDS").map_or(20_000, |text| text.parse().unwrap()) / share
}

fn damage(rng: &mut Rng, sample: &str) -> String {
    const PIECES: [&str; 20] = [
        "",
        "é",
        "\0",
        "\n",
        " ",
        "(",
        ")",
        ",",
        "=",
        "/",
        ".",
        "-",
        ":",
        "\"",
        "{}",
        "[]",
        "null",
        "0",
        "18446744073709551615",
        "999999999999999999999999999999999999999999",
    ];
    let mut text = sample.to_owned();
    for _ in 0..rng.usize(1..4) {
        let start = text.floor_char_boundary(rng.usize(..=text.len()));
        let end = text.floor_char_boundary(start + rng.usize(..6));
        text.replace_range(start..end, rng.choice(PIECES).unwrap());
    }
    text
}

#[test]
fn no_text_makes_a_parser_panic() {
    let mut rng = Rng::with_seed(8);
    for (sample, parse) in PARSERS {
        let taken = (0..rounds(1)).filter(|_| parse(&damage(&mut rng, sample))).count();
        assert!(parse(sample) && (1..rounds(1)).contains(&taken), "{sample}: {taken}");
    }
}

#[test]
fn no_kernel_table_makes_a_reader_panic() {
    let mut rng = Rng::with_seed(8);
    let root = tempfile::tempdir().unwrap();
    let files = [
        "stat",
        "meminfo",
        "vmstat",
        "loadavg",
        "diskstats",
        "net/dev",
        "net/sockstat",
        "sys/fs/file-nr",
        "sys/kernel/osrelease",
    ];
    let samples = files.map(|file| HostFs::host().read(&format!("proc/{file}")).unwrap());
    let series_syntax = regex_lite::Regex::new(r#"^\w+(\{(\w+="([^"\\]|\\.)*",?)+\})?$"#).unwrap();
    let mut readable = 0;
    for _ in 0..rounds(100) {
        for (file, sample) in files.iter().zip(&samples) {
            let path = root.path().join("proc").join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, damage(&mut rng, sample)).unwrap();
        }
        let tree = HostFs::at(root.path());
        readable += usize::from(host::usage::Usage::read(&tree).is_some());
        host::hardware::Hardware::of(tree.clone(), None).read(&[]);
        let text = host::metrics::Collector::new(tree).collect();
        let series = metrics::samples(&text);
        // Prometheus refuses a whole scrape for one malformed name.
        for name in series.keys() {
            assert!(series_syntax.is_match(name), "{name}");
        }
        for family in ["node_cpu_seconds_total", "node_memory_", "node_sockstat_"] {
            assert!(series.keys().any(|name| name.starts_with(family)), "{family}");
        }
    }
    assert!(readable > rounds(100) / 2, "{readable}");
}

#[test]
fn no_request_stops_the_registry_or_the_endpoint_or_spoils_a_list() {
    let admin = &cluster().admin;
    let _agent = Agent::registered(cluster(), "agent", "");
    let mut rng = Rng::with_seed(8);
    let node = json!({"metadata": {"name": "a", "labels": {"b": "c"}}, "spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]},
        "status": {"capacity": {"cpu": 2}, "conditions": [{"type": "A", "lastTransitionTime": "2030-01-01T00:00:00Z"}]}});
    let set = json!({
        "metadata": {"name": "a"},
        "spec": {"selector": {}, "replicas": 1, "template": {}},
        "status": {"members": ["a"]},
    });
    let sets = "/apis/hostlet.dev/v1alpha1/nodesets";
    let samples = [
        ("POST", "/api/v1/nodes".to_owned(), &node),
        ("PATCH", "/api/v1/nodes/a/status".into(), &node),
        ("DELETE", "/api/v1/nodes/a".into(), &json!({"preconditions": {}})),
        ("POST", sets.into(), &set),
        ("PATCH", format!("{sets}/a/status"), &set),
        ("PATCH", format!("{sets}/a/scale"), &set),
        (
            "GET",
            "/api/v1/nodes?limit=1&labelSelector=b+in+(c)&fieldSelector=metadata.name=a".into(),
            &Value::Null,
        ),
        (
            "GET",
            "/api/v1/nodes/agent/proxy/logs/?query=other&sinceTime=-5m&tailLines=10&boot=-1&\
             priority=err"
                .into(),
            &Value::Null,
        ),
    ];
    let connection = RUNTIME.block_on(admin.connect(None)).unwrap();
    for _ in 0..rounds(8) {
        let (method, path, body) = rng.choice(&samples).unwrap();
        let (path, body) = if body.is_null() {
            (damage(&mut rng, path), String::new())
        } else {
            (path.clone(), damage(&mut rng, &body.to_string()))
        };
        let media =
            if *method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder()
            .method(*method)
            .uri(&path)
            .header("content-type", media)
            .body(body.clone().into());
        if let Some(request) = request.ok().filter(|_| path.starts_with('/')) {
            let answer = RUNTIME.block_on(connection.send(request));
            assert!(
                answer.as_ref().is_ok_and(|answer| answer.status().as_u16() < 500),
                "{method} {path} {body}: {answer:?}"
            );
        }
    }
    RUNTIME
        .block_on(hostlet::cluster::watch::list::<Node>(&admin.client, "/api/v1/nodes", ""))
        .unwrap();
    RUNTIME
        .block_on(hostlet::cluster::watch::list::<hostlet::model::nodeset::NodeSet>(
            &admin.client,
            sets,
            "",
        ))
        .unwrap();
}
