//! The labels that one source has found.

use crate::{
    model::{declared::Labels, names::LabelValue},
    plan::label_file::FEATURE_DOMAIN,
};

#[derive(Default)]
pub struct Found(pub Labels);

impl Found {
    /// A name with no domain is one of NFD's. One that the host's strings make invalid is left out.
    pub fn set(&mut self, name: &str, value: impl ToString) {
        let key =
            if name.contains('/') { name.to_owned() } else { format!("{FEATURE_DOMAIN}/{name}") };
        if let Ok(key) = key.parse() {
            self.0.insert(key, LabelValue::cleaned(&value.to_string()));
        }
    }

    pub fn set_some(&mut self, name: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }

    pub fn flag(&mut self, name: &str, holds: bool) {
        if holds {
            self.set(name, true);
        }
    }
}
