//! Every decision about a Node, as pure functions. Time is an argument; nothing here does I/O.

pub mod addresses;
pub mod adoption;
pub mod agentless;
pub mod conditions;
pub mod debounce;
pub mod desired;
pub mod election;
pub mod entry;
pub mod heartbeat;
pub mod impact;
pub mod kernel;
pub mod label_file;
pub mod placement;
pub mod record;
pub mod refusal;
pub mod write;
