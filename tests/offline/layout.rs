//! The import order that src/lib.rs declares.

use std::{fs, path::Path};

fn sources(folder: &Path) -> Vec<(String, String)> {
    let read = |path: &Path| match path.is_dir() {
        true => sources(path),
        false => vec![(path.display().to_string(), fs::read_to_string(path).unwrap())],
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| read(&entry.unwrap().path())).collect()
}

/// The top-level modules that `crate::` paths in `source` begin with.
fn imports(source: &str) -> Vec<String> {
    let mut names = Vec::new();
    for path in source.split("crate::").skip(1) {
        let mut depth = 0;
        let mut at_start = true;
        for token in path.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_') {
            let word = token.trim_end_matches(|c: char| !c.is_alphanumeric());
            if at_start && !word.is_empty() {
                names.push(word.to_owned());
                at_start = false;
            }
            depth += i32::from(token.ends_with('{')) - i32::from(token.ends_with('}'));
            at_start |= depth == 1 && token.ends_with(',');
            if depth == 0 {
                break;
            }
        }
    }
    names
}

#[test]
fn a_module_imports_only_from_the_groups_above_it() {
    assert_eq!(imports("use crate::{a::{x, y}, b};\nuse crate::c::{z};"), ["a", "b", "c"]);
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut above: Vec<&str> = Vec::new();
    for group in include_str!("../../src/lib.rs").split("\n\n") {
        let modules =
            group.lines().filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';'));
        for module in modules.clone() {
            for (file, text) in sources(&source.join(module)) {
                for name in imports(&text) {
                    assert!(
                        name == module || above.contains(&name.as_str()),
                        "{file} imports {name}"
                    );
                }
            }
        }
        above.extend(modules);
    }
    assert!(above.contains(&"cli"));
}
