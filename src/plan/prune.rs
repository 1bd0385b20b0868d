//! Whether the controller may delete the Nodes of hosts that have left its configuration.

use crate::model::{
    problem::{Problem, Reason},
    text::abbreviate_list,
};

/// Whether the Nodes that the file no longer lists may be deleted. `cap` is `controller.prune`.
pub fn may_prune(dropped: &[&str], listed: usize, cap: usize) -> Result<bool, Problem> {
    if cap == 0 || dropped.is_empty() {
        return Ok(false);
    }
    if dropped.len() <= cap && listed > 0 {
        return Ok(true);
    }
    let cause = format!(
        "{} hosts have left the configuration ({}) and {listed} remain, so none is deleted",
        dropped.len(),
        abbreviate_list(dropped)
    );
    Err(Problem::new(
        Reason::TooManyToPrune,
        cause,
        "Restore the file, raise controller.prune, or delete them with kubectl.",
    ))
}
