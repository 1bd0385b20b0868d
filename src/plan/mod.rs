//! Every decision about a Node, as pure functions. Time is an argument; nothing here does I/O.

pub mod addresses;
pub mod adoption;

pub mod conditions;
pub mod debounce;
pub mod desired;
pub mod desired_node;
pub mod election;
pub mod entry;
pub mod heartbeat;
pub mod impact;
pub mod inputs;
pub mod kernel;
pub mod keys;
pub mod label_file;
pub mod ownership;
pub mod placement;
pub mod prune;
pub mod record;
pub mod refusal;
pub mod report;
pub mod tracker;
pub mod write;
