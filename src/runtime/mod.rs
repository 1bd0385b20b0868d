//! What any long-running service needs: logs, timers, problems, a state folder and systemd.

pub mod blocking;
pub mod board;
pub mod configuration;
pub mod dns;
pub mod exposition;
pub mod logging;
pub mod poll_fd;
pub mod pool;
pub mod problems;
pub mod signals;
pub mod sink;
pub mod state;
pub mod systemd;
pub mod task;
pub mod timing;
pub mod vitals;
