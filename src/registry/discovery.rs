//! What a client reads to learn what the server has.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{
    kind::{Kind, Subresource},
    kinds,
    reviews::Review,
};
use crate::model::VERSION;

/// The Kubernetes release whose behaviour the registry is tested against.
const MINOR: u32 = 34;

pub fn version() -> Value {
    json!({
        "major": "1",
        "minor": MINOR.to_string(),
        "gitVersion": format!("v1.{MINOR}.0+hostlet.{VERSION}"),
        // Typed clients require these, and hostlet has nothing to say in most of them.
        "gitCommit": "",
        "gitTreeState": "",
        "buildDate": "",
        "goVersion": "",
        "compiler": "rustc",
        "platform": format!("linux/{}", std::env::consts::ARCH),
    })
}

fn api_versions() -> BTreeSet<String> {
    kinds::ALL
        .iter()
        .map(|kind| kind.api_version())
        .chain(Review::ALL.map(|review| review.api_version().into()))
        .collect()
}

fn path_of(api_version: &str) -> String {
    format!("{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

pub fn document(path: &str) -> Option<Value> {
    let group = |api_version: &String| {
        let (name, version) = api_version.split_once('/')?;
        let only = json!({"groupVersion": api_version, "version": version});
        Some(json!({"name": name, "versions": [only], "preferredVersion": only}))
    };
    let served =
        |path: &str| api_versions().into_iter().find(|api_version| path_of(api_version) == path);
    match path.trim_matches('/') {
        "api" => Some(
            json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
        ),
        "apis" => Some(json!({
            "kind": "APIGroupList",
            "apiVersion": "v1",
            "groups": api_versions().iter().filter_map(group).collect::<Vec<_>>(),
        })),
        "openapi/v3" => {
            let entry = |path: String| {
                (path.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{path}")}))
            };
            let paths: Map<_, _> =
                api_versions().iter().map(|version| entry(path_of(version))).collect();
            Some(json!({"paths": paths}))
        }
        path if path.starts_with("apis/") && path.matches('/').count() == 1 => {
            let mut groups = api_versions().into_iter().filter_map(|version| group(&version));
            let mut found = groups.find(|group| group["name"] == path["apis/".len()..])?;
            found["kind"] = "APIGroup".into();
            found["apiVersion"] = "v1".into();
            Some(found)
        }
        // Anything longer is a request for objects, which need not pay for a search.
        path if !path.starts_with("openapi/") && path.matches('/').count() > 2 => None,
        path => match path.strip_prefix("openapi/v3/") {
            Some(path) => served(path).map(|api_version| open_api(&api_version)),
            None => served(path).map(|api_version| resources(&api_version)),
        },
    }
}

fn kinds_of(api_version: &str) -> impl Iterator<Item = &'static Kind> {
    kinds::ALL.iter().copied().filter(move |kind| kind.api_version() == api_version)
}

fn resources(api_version: &str) -> Value {
    let resource = |name: String, kind: &str, namespaced: bool, verbs: &[&str]| {
        json!({
            "name": name,
            "singularName": kind.to_lowercase(),
            "kind": kind,
            "namespaced": namespaced,
            "verbs": verbs,
        })
    };
    let mut all = Vec::new();
    for kind in kinds_of(api_version) {
        let verbs = ["get", "list", "watch", "create", "update", "patch", "delete"];
        let mut main = resource(
            kind.plural.into(),
            kind.name,
            kind.namespaced,
            if kind.read_only.is_some() { &verbs[..3] } else { &verbs },
        );
        main["shortNames"] = json!(kind.short_names);
        all.push(main);
        for &subresource in kind.subresources {
            let name: &str = subresource.into();
            let verbs: &[_] = if subresource == Subresource::Proxy {
                &["get"]
            } else {
                &["get", "update", "patch"]
            };
            let mut part =
                resource(format!("{}/{name}", kind.plural), kind.name, kind.namespaced, verbs);
            if subresource == Subresource::Scale {
                json_patch::merge(
                    &mut part,
                    &json!({"group": "autoscaling", "version": "v1", "kind": "Scale"}),
                );
            }
            all.push(part);
        }
    }
    for review in Review::ALL.into_iter().filter(|review| review.api_version() == api_version) {
        all.push(resource(review.plural(), review.kind(), false, &["create"]));
    }
    json!({
        "kind": "APIResourceList",
        "apiVersion": "v1",
        "groupVersion": api_version,
        "resources": all,
    })
}

/// Says only that the server checks fields itself, without which kubectl would not apply a file.
fn open_api(api_version: &str) -> Value {
    let path = |kind: &Kind| {
        let patch = json!({
            "x-kubernetes-group-version-kind": {
                "group": kind.group, "version": kind.version, "kind": kind.name,
            },
            "parameters": [
                {"name": "fieldValidation", "in": "query", "schema": {"type": "string"}},
            ],
            "requestBody": {"content": {"application/merge-patch+json": {}}},
        });
        (format!("/{}/{}/{{name}}", path_of(api_version), kind.plural), json!({"patch": patch}))
    };
    let paths: Map<_, _> = kinds_of(api_version).map(path).collect();
    json!({
        "openapi": "3.0.0",
        "info": {"title": "hostlet registry", "version": VERSION},
        "paths": paths,
        "components": {"schemas": {}},
    })
}
