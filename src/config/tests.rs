use std::fs;

use super::*;

const SAMPLE: &str = include_str!("../../config/hostlet.toml");

fn settings(texts: &[&str]) -> AgentConfig {
    Files::of(texts).parse::<AgentConfig>().unwrap()
}

fn error(text: &str) -> String {
    Files::of(&[text]).parse::<AgentConfig>().unwrap_err().to_string()
}

#[test]
fn a_service_judges_only_its_own_tables() {
    let valid_for = |texts: &[&str]| {
        let files = Files::of(texts);
        [
            files.parse::<AgentConfig>().is_ok(),
            files.parse::<ControllerConfig>().is_ok(),
            files.parse::<RegistryConfig>().is_ok(),
        ]
    };
    assert_eq!(valid_for(&[&sample_examples()]), [true, true, true]);
    assert_eq!(valid_for(&["[[checks]]\ncondition = 'NoProbe'"]), [false, true, true]);
    assert_eq!(valid_for(&["[[checks]]", "[checks]"]), [false, true, true]);
    assert_eq!(valid_for(&["[node]\nnmae = 'a'\nresync = 5"]), [false, true, true]);
    assert_eq!(valid_for(&["[[hosts]]\nname = 'no-address'"]), [true, false, false]);
    assert_eq!(valid_for(&["registry.listen = 'nowhere'"]), [true, true, false]);
    assert_eq!(valid_for(&["[registyr]"]), [false, false, false]);
}

#[test]
fn every_top_level_key_is_some_services() {
    for key in SECTIONS[0].1 {
        assert!(AgentConfig::KEYS.contains(key) || RegistryConfig::KEYS.contains(key), "{key}");
    }
}

#[test]
fn deep_nesting_and_long_keys_are_refused_in_any_form() {
    let dotted = "a.".repeat(20);
    for text in [
        format!("a = {}1{}", format!("{{{dotted}a = ").repeat(70), "}".repeat(70)),
        format!("a = {}1{}", format!("{{\n{dotted}a = [1,\n").repeat(30), "]}".repeat(30)),
        format!("[{}a]", "a.".repeat(5000)),
    ] {
        assert!(error(&text).contains("over 32 levels deep"), "{}", error(&text));
        assert_eq!(Files::of(&[&text]).state_dir(), None);
    }
    assert!(error(&format!("[{}]\nb = 1", "a".repeat(100_000))).contains("over 512 bytes"));
}

#[test]
fn keep_is_three_intervals_unless_it_is_given() {
    let keep = |line: &str| {
        let text = format!("[[label_commands]]\ncommand = ['a']\ninterval = '10s'\n{line}");
        settings(&[&text]).label_commands[0].keep.map(|keep| keep.as_secs())
    };
    assert_eq!(["", "keep = '3m'", "keep = 'forever'"].map(keep), [Some(30), Some(180), None]);
}

fn labels(texts: &[&str]) -> String {
    let labels = &settings(texts).declared.labels;
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
}

/// The sample with its examples switched on. Those are the lines that begin with `#` and no space.
fn sample_examples() -> String {
    let uncomment = |line: &'static str| line.strip_prefix('#').filter(|l| !l.starts_with(' '));
    // This example excludes those of [join].
    let lines = SAMPLE.lines().filter(|line| !line.starts_with("#kubeconfig"));
    lines.map(|line| uncomment(line).unwrap_or(line)).collect::<Vec<_>>().join("\n")
}

#[test]
fn the_sample_changes_no_default_and_its_examples_are_valid() {
    assert_eq!(settings(&[SAMPLE]), settings(&[]));
    assert_eq!(settings(&[&sample_examples()]).declared.taints.len(), 1);
}

#[test]
fn the_sample_and_the_manual_cover_every_key() {
    let manual = include_str!("../../docs/configuration.md");
    for key in SECTIONS.iter().flat_map(|(_, keys)| keys.iter()) {
        let written = [format!("{key} = "), format!("[{key}]")];
        assert!(written.iter().any(|form| SAMPLE.contains(form)), "the sample lacks {key}");
        let documented = [format!("`{key}`"), format!("[{key}]")];
        assert!(documented.iter().any(|form| manual.contains(form)), "the manual lacks {key}");
    }
}

#[test]
fn unquoted_labels_are_what_they_look_like() {
    let text = "[labels]\nrack = 12\nssd = true\napp.tier = \"db\"\nversion = 1.10\nhex = \
                0x1F\nsince = 2024-01-31\nbig = 1e3";
    let expected = "app.tier=db big=1e3 hex=0x1F rack=12 since=2024-01-31 ssd=true version=1.10";
    assert_eq!(labels(&[text]), expected);
}

#[test]
fn a_windows_file_reads_as_a_clean_one() {
    let clean = sample_examples().replace("[annotations]", "[annotations]\nn = '''\na\n b\n'''");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    assert_eq!(settings(&[&windows]), settings(&[&clean]));
    assert_eq!(settings(&[&windows]).declared.annotations[&"n".parse().unwrap()], "a\n b\n");
}

#[test]
fn later_files_merge_tables_append_taints_and_replace_lists() {
    let file = |n: u8| {
        format!(
            "node.addresses = [\"eth{n}\"]\n[labels]\nboth = {n}\nonly.{n} = 1\n[[taints]]\nkey = \
             \"t{n}\"\neffect = \"NoSchedule\""
        )
    };
    let first = file(1);
    let second = file(2);
    assert_eq!(labels(&[&first, &second]), "both=2 only.1=1 only.2=1");
    let merged = settings(&[&first, &second]);
    assert_eq!(merged.declared.taints.len(), 2);
    assert_eq!(merged.node.addresses.iter().map(|a| a.to_string()).collect::<Vec<_>>(), ["eth2"]);
}

#[test]
fn errors_name_the_line_the_key_and_the_fix() {
    for (text, expected) in [
        ("\n[node]\nnmae = 'a'", "0.toml:3: node.nmae: unknown key. Did you mean name?"),
        ("[lables]\na = 1", "0.toml:1: lables: unknown key. Did you mean labels?"),
        ("kubeconfig = '/k'", "It belongs under [cluster]."),
        ("[labels]\nexample.com/rack = 'a'", "Put the key in quotes: \"example.com/rack\" = "),
        ("[labels]\napp = 'a'\napp.tier = 'b'", "Put the key in quotes: \"app.tier\" = "),
        ("[labels]\nrack = r12", "Put the value in quotes: rack = "),
        ("[labels]\nrack = 007", "Put the value in quotes: rack = "),
        ("[labels]\nrack = “a”", "straight quotes"),
        ("[labels]\nrack = 'row 1'", ":2: labels.rack: \"row 1\" contains ' '. Use at most 63"),
        ("[labels]\n'a.b' = 1\na.b = 2", "set twice"),
        ("[labels]\nrack = [1]", "Give it one value"),
        ("[labels]\n'hostlet.dev/host' = false", "hostlet's own"),
        ("[join]\nserver = 'a'\ntoken = 'Oops.secret'", ":3: join.token: a token is 6"),
        ("[join]\nserver = 'a'\ntoken_file = 't'", "Add one of ca_cert_hash, ca_file"),
        ("node.name = 'db_01'", "node.name: \"db_01\" contains '_'"),
        ("node.resync = 60", "with its unit"),
        ("node.resync = '0s'", "from 1s to 24h"),
        ("node.addresses = ['10.1.0.300']", "Use an address"),
        ("[taints]\nkey = 'a'", "Write [[taints]]"),
        ("\n[[taints]]\nkey = 'a'", ":2: taints: it has no effect"),
        (
            "[[checks]]\ncondition = 'Ready'\ntcp = 1",
            ":2: checks.condition: \"Ready\" is Kubernetes'",
        ),
        ("[[checks]]\ncondition = 'A'", "Add one of command, unit, tcp"),
        ("[[checks]]\ncondition = 'A'\ncommand = 'pg_isready -q'", "write each word apart"),
        ("[[checks]]\ncondition = 'A'\nkernel_log = '('", "is not a pattern"),
        ("[[checks]]\ncondition = 'A'\nmount = '/'\nmin_free = 10", "a share like"),
        ("[[checks]]\ncondition = 'A'\ntcp = 1\nmin_free = '1%'", "only for a mount or path check"),
        ("[[label_commands]]\ncommand = ['a']\nkeep = 3", "or \"forever\""),
        ("hardware.disable = ['gpu']", "Use all, or one of cpu"),
        ("[resources]\ngpu = 1", "example.com/licence"),
        ("[resources]\n'a.b/c' = 0.5", "a whole number"),
        ("node.mode = 'companion'\nendpoint.enabled = true", "Set endpoint.listen"),
    ] {
        assert!(error(text).contains(expected), "{text:?} gave: {}", error(text));
    }
}

#[test]
fn limits_are_enforced() {
    let many = |count: usize, key: &str| -> String {
        let lines = (0..count).map(|n| format!("'{key}{n}' = 1\n"));
        format!("[labels]\n{}", lines.collect::<String>())
    };
    assert_eq!(settings(&[&many(2000, "example.com/k")]).declared.labels.len(), 2000);
    assert!(error(&many(2001, "k")).contains("the limit is 2000"));
    assert!(error(&many(2000, &format!("{}/k", "a".repeat(200)))).contains("record"));
    let annotation = |kib: usize| format!("annotations.a = '{}'", "x".repeat(kib << 10));
    assert_eq!(settings(&[&annotation(239)]).declared.annotations.len(), 1);
    assert!(error(&annotation(240)).contains("a Node holds 262144"));
    assert!(error(&format!("a = {}", "[".repeat(100_000))).contains("0.toml:1"));
    assert!(error(&format!("{}a = 1", "a.".repeat(100_000))).contains("0.toml:1"));
}

#[test]
fn drop_ins_apply_in_name_order() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    fs::create_dir(folder.path().join("my.d")).unwrap();
    write("my.toml", "labels.a = 0\nstate_dir = 'state'");
    write("my.d/20-b.toml", "labels.a = 2");
    write("my.d/10-a.toml", "labels.a = 1");
    write("my.d/.30-hidden.toml", "junk");
    write("my.d/40.toml.rpmsave", "junk");
    let location = Location::new(Some(folder.path().join("my.toml")));
    let settings = location.read().unwrap().parse::<AgentConfig>().unwrap();
    assert_eq!(settings.declared.labels.values().next().unwrap().as_str(), "2");
    assert_eq!(settings.state_dir, Some(folder.path().join("state")));

    let fifo = folder.path().join("my.d/45.toml");
    nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert!(location.read().err().unwrap().to_string().contains("45.toml: it is a FIFO"));
    fs::remove_file(fifo).unwrap();

    write("my.d/50.toml", &"#".repeat((1 << 20) + 1));
    assert!(location.read().err().unwrap().to_string().contains("50.toml: it is over the limit"));
}

#[test]
fn a_damaged_file_is_read_or_refused_with_its_line() {
    let sample: Vec<char> = sample_examples().chars().collect();
    let junk: Vec<char> = "[]{}=.\"'\n\r#/\\é0 ".chars().collect();
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..500 {
        let mut text = sample.clone();
        for _ in 0..rng.usize(1..6) {
            text[rng.usize(..sample.len())] = *rng.choice(&junk).unwrap();
        }
        if let Err(error) = Files::of(&[&text.iter().collect::<String>()]).parse::<AgentConfig>() {
            assert!(error.origin.line.is_some() && !error.fix.is_empty(), "{error}");
        }
    }
}
