//! `hostlet leave`.

use std::io;

use super::{
    command::{CommandResult, block_on, say},
    options::{Options, Setup},
};
use crate::{
    agent::{control, credential},
    cluster::{ApiError, Client, CredentialFiles},
    identity::store,
    model::{
        declared::Mode,
        problem::{Problem, Reason},
    },
    node,
};

pub fn run(options: &Options) -> CommandResult {
    let Setup { name, config, state, system } = options.setup()?;
    if !state.path().exists() {
        let cause = format!("There is no state folder {}", state.path().display());
        return Err(Problem::new(
            Reason::StateFolder,
            cause,
            "Give the --config or --state-dir that the agent runs with.",
        )
        .into());
    }
    store::set_left(&state, true)?;
    // The answer comes once the agent has stopped writing, so nothing removed below comes back.
    if let Err(error) = control::reload(&state)
        && !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
    {
        let cause = format!("The agent does not answer: {error}");
        return Err(Problem::new(Reason::NoAgent, cause, "Stop it, and run this again.").into());
    }
    say("This host will not register until the next `hostlet join`.");
    let Ok(credential) = credential::load(&config, &state, &mut CredentialFiles::default()) else {
        return Ok(());
    };
    let client = Client::new(credential);
    let commands = block_on(async {
        match node::withdraw(&client, &name, config.node.mode, &system).await {
            Err(ApiError::Unauthorized) if config.node.mode == Mode::Owner => {
                Ok(vec![format!("kubectl delete node {name}")])
            }
            result => result.map_err(|failure| Problem {
                remedy: "Run `hostlet leave` again once that is mended, to clean up the cluster."
                    .into(),
                ..client.explain(name.as_str(), "clean up the Node", &failure)
            }),
        }
    })?;
    store::forget(&state)?;
    if commands.is_empty() {
        say("Nothing of this host's hostlet is left in the cluster.");
    } else {
        say(&format!(
            "A node may not do the rest. As an administrator, run:\n  {}",
            commands.join("\n  ")
        ));
    }
    Ok(())
}
