//! `hostlet registry`, through its API and its commands.

mod access;
mod durability;
mod objects;
