//! The agent's decisions, as one pure step: events go in, and actions come out.
//!
//! A step has two halves. [`apply`] records what each event says. [`converge`] then compares the
//! state with what the tasks were last asked to do, and asks for the difference.

mod apply;
mod checks;
mod converge;
mod data;
mod messages;
mod requests;
mod session;
#[cfg(test)]
mod tests;

pub use data::AgentState;
pub use messages::{Action, AgentEvent, CredentialRequest, Now};

impl AgentState {
    /// A step with no events starts the agent.
    pub fn step(&mut self, events: impl IntoIterator<Item = AgentEvent>, now: Now) -> Vec<Action> {
        let mut actions = Vec::new();
        for event in events {
            self.apply(event, now, &mut actions);
        }
        self.converge(now, &mut actions);
        actions
    }
}
