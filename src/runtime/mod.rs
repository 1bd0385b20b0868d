//! What any long-running service needs: logs, tasks, timers, pools, a state folder and systemd.

pub mod allocator;
pub mod config_watcher;
pub mod dns;
pub mod exposition;
pub mod logging;
pub mod poll_fd;
pub mod pool;
pub mod problems;
pub mod retry_task;
pub mod signals;
pub mod sink;
pub mod state;
pub mod supervisor;
pub mod systemd;
pub mod task;
pub mod timing;
pub mod watchdog;
