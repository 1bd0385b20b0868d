//! Writes the man pages and shell completions into a package's `usr/share`, given as the argument.
//! They come from the command line's own help and from the commented configuration.

#![expect(clippy::disallowed_methods, reason = "it is no service")]

use std::{env, error::Error, fs, path::PathBuf};

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::roff::{Roff, bold, roman};
use hostlet::cli::Cli;

fn main() -> Result<(), Box<dyn Error>> {
    let share = PathBuf::from(env::args_os().nth(1).ok_or("usage: manuals FOLDER")?);
    let folder = |name: &str| fs::create_dir_all(share.join(name)).map(|()| share.join(name));

    clap_mangen::generate_to(Cli::command().disable_help_subcommand(true), folder("man/man1")?)?;
    fs::write(folder("man/man5")?.join("hostlet.toml.5"), configuration_page())?;
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "hostlet"),
        (Shell::Fish, "fish/vendor_completions.d", "hostlet.fish"),
        (Shell::Zsh, "zsh/site-functions", "_hostlet"),
    ] {
        let mut file = fs::File::create(folder(place)?.join(name))?;
        clap_complete::generate(shell, &mut Cli::command(), "hostlet", &mut file);
    }
    Ok(())
}

/// Comments become prose, and every other line an example.
fn configuration_page() -> String {
    let mut page = Roff::new();
    page.control("TH", ["HOSTLET.TOML", "5"]).control("SH", ["NAME"]);
    page.text([roman("hostlet.toml - the configuration of hostlet")]);
    page.control("SH", ["SYNOPSIS"]).text([roman("/etc/hostlet/hostlet.toml")]);
    page.control("SH", ["DESCRIPTION"]);
    for line in include_str!("../config/hostlet.toml").lines() {
        match line.strip_prefix("# ") {
            Some(prose) => page.text([roman(prose)]),
            None if line.is_empty() => page.control("PP", []),
            None => {
                page.control("RS", []).text([bold(line.trim_start_matches('#'))]).control("RE", [])
            }
        };
    }
    page.control("SH", ["SEE ALSO"]).text([bold("hostlet"), roman("(1)")]);
    page.render()
}
