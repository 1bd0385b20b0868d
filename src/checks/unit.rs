//! Whether a systemd unit is active.

use super::command::{Output, RunError};
use crate::model::{
    check::{CommandLine, Outcome},
    unit::Unit,
};

/// Not `is-active`, which calls a unit that does not exist inactive.
pub fn command(unit: &Unit) -> CommandLine {
    let arguments = ["show", "--property=LoadState,ActiveState", "--", unit.as_str()];
    CommandLine { program: "systemctl".into(), arguments: arguments.map(String::from).into() }
}

pub fn judge(result: Result<Output, RunError>, unit: &Unit) -> Outcome {
    let output = match result {
        Ok(output) => output,
        Err(error) => return error.into(),
    };
    let property = |name: &str| {
        output.stdout.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
    };
    match (property("ActiveState"), property("LoadState")) {
        (Some("active" | "reloading" | "refreshing"), _) => Outcome::Pass,
        (Some(_), Some("not-found")) => Outcome::Fail(format!("{unit} does not exist")),
        (Some(state), _) => Outcome::Fail(format!("{unit} is {state}")),
        // systemctl has not reached systemd.
        (None, _) => Outcome::Unknown(output.message()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_unit_is_told_from_a_stopped_one() {
        let judged = |stdout: &str| {
            let output = Output { code: Some(0), stdout: stdout.into(), stderr: "no bus".into() };
            judge(Ok(output), &"db".parse().unwrap())
        };
        assert_eq!(judged("LoadState=loaded\nActiveState=reloading\n"), Outcome::Pass);
        assert_eq!(
            judged("LoadState=loaded\nActiveState=failed\n"),
            Outcome::Fail("db.service is failed".into())
        );
        assert_eq!(
            judged("LoadState=not-found\nActiveState=inactive\n"),
            Outcome::Fail("db.service does not exist".into())
        );
        assert_eq!(judged(""), Outcome::Unknown("no bus".into()));
    }
}
