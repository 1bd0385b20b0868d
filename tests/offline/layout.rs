//! The import order that src/lib.rs declares, and that no files import each other in a circle.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use hostlet::plan::placement::rule::reaches_itself;
use syn::{Item, UseTree};

/// A path from the crate's root, such as `plan::entry`.
type ModulePath = Vec<String>;
/// Each file's module, with the full paths that it imports.
type Imports = BTreeMap<ModulePath, Vec<ModulePath>>;

fn flatten(tree: &UseTree, mut prefix: ModulePath, paths: &mut Vec<ModulePath>) {
    match tree {
        UseTree::Path(step) => {
            match step.ident.to_string().as_str() {
                "crate" => prefix.clear(),
                "super" => drop(prefix.pop()),
                "self" => {}
                name => prefix.push(name.into()),
            }
            flatten(&step.tree, prefix, paths);
        }
        UseTree::Group(group) => {
            group.items.iter().for_each(|item| flatten(item, prefix.clone(), paths));
        }
        UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
            prefix.push(ident.to_string());
            paths.push(prefix);
        }
        UseTree::Glob(_) => paths.push(prefix),
    }
}

/// Another crate's item comes out as a path under the importing module, which makes no edge.
fn read_imports(path: &Path, module: ModulePath, imports: &mut Imports) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap() {
            let path = entry.unwrap().path();
            match path.file_stem().unwrap().to_str().unwrap() {
                "tests" | "lib" | "main" => {}
                "mod" => read_imports(&path, module.clone(), imports),
                name => read_imports(&path, [&module[..], &[name.into()]].concat(), imports),
            }
        }
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        let mut paths = Vec::new();
        let text = fs::read_to_string(path).unwrap();
        for item in syn::parse_file(&text).unwrap().items {
            match item {
                Item::Use(item) => flatten(&item.tree, module.clone(), &mut paths),
                // A parent needs no `use` to call into its child.
                Item::Mod(child) if text.contains(&format!("{}::", child.ident)) => {
                    paths.push([&module[..], &[child.ident.to_string()]].concat())
                }
                _ => {}
            }
        }
        imports.insert(module, paths);
    }
}

/// The module that defines `path`, behind any re-export.
fn definer<'a>(imports: &'a Imports, path: &[String]) -> &'a ModulePath {
    let mut prefixes = (1..=path.len()).rev().map(|length| &path[..length]);
    let (module, own_imports) = prefixes.find_map(|prefix| imports.get_key_value(prefix)).unwrap();
    let item = path.get(module.len());
    match own_imports.iter().find(|import| *import != path && import.last() == item) {
        Some(source) => definer(imports, source),
        None => module,
    }
}

fn dependencies() -> BTreeMap<String, BTreeSet<String>> {
    let mut imports = Imports::new();
    read_imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new(), &mut imports);
    let others = |(module, paths): (&ModulePath, &Vec<ModulePath>)| {
        let definers = paths.iter().map(|path| definer(&imports, path));
        let others = definers.filter(|other| *other != module).map(|other| other.join("::"));
        (module.join("::"), others.collect())
    };
    imports.iter().map(others).collect()
}

#[test]
fn a_module_imports_only_from_the_groups_above_it() {
    let group_of = |module: &str| {
        let declaration = format!("pub mod {};", module.split("::").next().unwrap());
        let mut groups = include_str!("../../src/lib.rs").split("\n\n");
        (groups.position(|group| group.contains(&declaration)).unwrap(), declaration)
    };
    for (module, imported) in dependencies() {
        let own = group_of(&module);
        for other in imported {
            let theirs = group_of(&other);
            assert!(theirs == own || theirs.0 < own.0, "{module} imports {other}");
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let dependencies = dependencies();
    assert!(dependencies["node::lease"].contains("cluster::client"));
    let is_in_a_circle =
        |module: &&String| reaches_itself(*module, |from| dependencies[from].iter());
    let circular: Vec<_> = dependencies.keys().filter(is_in_a_circle).collect();
    assert!(circular.is_empty(), "{circular:#?}");
}
