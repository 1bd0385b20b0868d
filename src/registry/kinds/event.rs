//! Events.

use std::time::Duration;

use serde_json::Value;

use super::common::{METADATA, TYPE};
use crate::registry::{
    kind::{Admission, Expiry, Kind, Selectable},
    schema::Schema::{self, Always, MicroTime, Number, Object, Text, Time},
    table::{Column, age, cell},
};

pub static EVENTS: Kind = Kind {
    name: "Event",
    plural: "events",
    short_names: &["ev"],
    namespaced: true,
    selectable: &[
        Selectable::text("involvedObject.kind"),
        Selectable::text("involvedObject.name"),
        Selectable::text("involvedObject.namespace"),
        Selectable::text("involvedObject.uid"),
        Selectable::text("involvedObject.apiVersion"),
        Selectable::text("reason"),
        Selectable::text("type"),
    ],
    schema: Object(&[
        TYPE,
        METADATA,
        (&["involvedObject"], Always(&REFERENCE)),
        (&["source"], Object(&[(&["component", "host"], Text)])),
        (&["type", "reason", "message", "action", "reportingComponent", "reportingInstance"], Text),
        (&["firstTimestamp", "lastTimestamp"], Time),
        (&["eventTime"], MicroTime),
        (&["count"], Number),
    ]),
    columns: &[
        Column::new("Last Seen", |event| age(&event["lastTimestamp"])),
        Column::new("Type", |event| cell(event, "/type")),
        Column::new("Reason", |event| cell(event, "/reason")),
        Column::new("Object", subject),
        Column::new("Message", |event| cell(event, "/message")),
    ],
    create_on_update: true,
    expiry: Some(Expiry { after: Duration::from_hours(1), is_kept: |_, _| false }),
    owner: Some(Selectable::text("involvedObject.name")),
    restrict,
    ..Kind::DEFAULT
};

const REFERENCE: Schema = Object(&[(
    &["apiVersion", "kind", "name", "namespace", "uid", "resourceVersion", "fieldPath"],
    Text,
)]);

fn subject(event: &Value) -> String {
    let kind = cell(event, "/involvedObject/kind").to_lowercase();
    format!("{kind}/{}", cell(event, "/involvedObject/name"))
}

fn restrict(node: &str, new: &Value, admission: &Admission) -> Result<(), String> {
    let is_own = |event: &Value| {
        event["involvedObject"]["kind"] == "Node" && event["involvedObject"]["name"] == node
    };
    if is_own(new) && admission.old.is_none_or(is_own) {
        Ok(())
    } else {
        Err("write Events about anything but itself".into())
    }
}
