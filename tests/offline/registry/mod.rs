//! `hostlet registry`, through its API and its commands.

mod access;
mod budgets;
mod credentials;
mod damage;
mod durability;
mod objects;
mod protocol;
