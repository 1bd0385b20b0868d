//! What is in the packages.

use crate::{machine::Format, support::*};

fn with_packages(script: &str) -> String {
    let [deb, rpm] =
        [Format::Deb, Format::Rpm].map(|format| format.package(1).display().to_string());
    run(&format!("deb={deb} rpm={rpm} unpacked=$(mktemp -d); dpkg -x $deb $unpacked\n{script}"))
}

#[test]
fn both_packages_hold_the_same_files() {
    let deb =
        with_packages("cd $unpacked; find . -type f | xargs sha256sum | sed 's/  \\./ /' | sort");
    let rpm = with_packages("rpm -qp --dump $rpm | awk '$5 !~ /^04/ {print $4, $1}' | sort");
    assert_eq!(deb, rpm);
    for file in [
        "man1/hostlet.1.gz",
        "man5/hostlet.toml.5.gz",
        "completions/hostlet",
        "LICENSE",
        "sysusers.d",
    ] {
        assert_has(&deb, file);
    }
    assert_has(
        with_packages("rpm -qpl $rpm; test -d $unpacked/etc/hostlet/hostlet.d"),
        "/etc/hostlet/hostlet.d\n",
    );
}

#[test]
fn lintian_is_clean() {
    assert_eq!(with_packages("lintian --fail-on error,warning $deb"), "");
}

#[test]
fn rpmlint_is_clean() {
    let config = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/rpm/rpmlint.toml");
    assert_has(
        with_packages(&format!("rpmlint --strict --config {config} $rpm")),
        "0 errors, 0 warnings",
    );
}

#[test]
fn the_binary_registers_a_node_on_glibc_2_28() {
    let libraries = std::env::var("OLD_GLIBC").unwrap();
    assert!(std::fs::exists(format!("{libraries}/libc-2.28.so")).unwrap());
    let binary = with_packages("echo -n $unpacked/usr/bin/hostlet");
    let mut agent = Agent::new(crate::cluster(), "old-glibc", "");
    let script = format!(
        "shift; exec {libraries}/ld-linux-x86-64.so.2 --library-path {libraries} {binary} \"$@\""
    );
    agent.prefix = ["bash", "-c", &script, "-"].map(Into::into).into();
    agent.start().wait_until_current();
    assert_has(
        std::fs::read_to_string(format!("/proc/{}/maps", agent.pid())).unwrap(),
        "libc-2.28.so",
    );
}
