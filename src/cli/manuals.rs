//! `crdlite completion` and `crdlite man`, and the examples that end each command's help.

use std::path::PathBuf;

use clap::{Args, Command};
use clap_complete::Shell;

use super::{Failure, real_path, say};

/// Each line is a command, and what it does. An example belongs to the command that it begins with.
const EXAMPLES: &str = include_str!("examples.txt");

#[derive(Args)]
pub(super) struct CompletionOptions {
    shell: Shell,
}

#[derive(Args)]
pub(super) struct ManOptions {
    /// Where the pages go, such as ~/.local/share/man/man1
    #[arg(value_parser = real_path())]
    folder: PathBuf,
}

pub(super) fn completion(options: &CompletionOptions, mut command: Command) {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut command, "crdlite", &mut script);
    say(String::from_utf8_lossy(&script).trim_end());
}

pub(super) fn man(options: &ManOptions, command: Command) -> Result<(), Failure> {
    let folder = &options.folder;
    let written =
        std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(command, folder));
    Ok(written.map_err(|cause| format!("{}: {cause}", folder.display()))?)
}

fn examples() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = EXAMPLES.lines().filter_map(|line| line.split_once(" # "));
    lines.map(|(command, effect)| (command.trim(), effect))
}

pub(super) fn with_examples(command: Command) -> Command {
    let text = |chosen: &mut dyn Iterator<Item = (&str, &str)>| {
        let shown: Vec<_> = chosen
            .map(|(example, effect)| format!("  # {effect}\n  {example}"))
            .collect();
        format!("Examples:\n{}", shown.join("\n"))
    };
    let main = ["serve", "why", "undelete"];
    let mut firsts = main.iter().filter_map(|name| examples_of(name).next());
    command
        .after_help(text(&mut firsts))
        .mut_subcommands(|subcommand| {
            let shown = text(&mut examples_of(subcommand.get_name()));
            subcommand.after_help(shown)
        })
}

fn examples_of(name: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    examples().filter(move |(example, _)| example.split(' ').nth(1) == Some(name))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Arguments;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        let command = Arguments::command();
        for name in command.get_subcommands().map(Command::get_name) {
            assert!(
                examples_of(name).next().is_some(),
                "examples.txt has none of {name}"
            );
        }
        for (example, _) in examples() {
            let words = example.split(" > ").next().unwrap().split(' ');
            let parsed = command.clone().try_get_matches_from(words);
            assert!(parsed.is_ok(), "{example}: {}", parsed.unwrap_err());
        }
    }
}
