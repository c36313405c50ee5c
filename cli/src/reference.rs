//! Renders docs/reference/commands.md from the commands' own help.

#[path = "../../tests/generated_page.rs"]
mod generated_page;

use clap::{Arg, Command, CommandFactory};

use self::generated_page::cell;
use crate::Cli;

const INTRODUCTION: &str = "\
# Commands

Every command and flag of `berth`, as `--help` gives them. [Setting up](../users/setup.md) covers
ids, shorthands and exit statuses. These flags work with every command:
";

fn row(argument: &Arg) -> String {
    let short = argument.get_short().map(|short| format!("-{short}, "));
    let mut meaning = argument
        .get_help()
        .map(ToString::to_string)
        .unwrap_or_default();
    if argument.get_action().takes_values() {
        let values = argument.get_possible_values();
        let values: Vec<_> = values.iter().map(|value| value.get_name()).collect();
        if !values.is_empty() {
            meaning += &format!(" [{}]", values.join(", "));
        }
        if let [default] = argument.get_default_values() {
            meaning += &format!(" [default: {}]", default.display());
        }
    }
    if let Some(variable) = argument.get_env() {
        meaning += &format!(" [env: {}]", variable.display());
    }
    let name = format!("{}{argument}", short.unwrap_or_default());
    format!("| `{}` | {} |\n", cell(&name), cell(&meaning))
}

fn table(command: &Command, is_global: bool) -> String {
    let rows: String = command
        .get_arguments()
        .filter(|argument| argument.is_global_set() == is_global && !argument.is_hide_set())
        .filter(|argument| argument.get_id() != "help")
        .map(row)
        .collect();
    if rows.is_empty() {
        return rows;
    }
    format!("\n| Argument | Meaning |\n|---|---|\n{rows}")
}

fn sections(parent: &Command, path: &str) -> String {
    let mut text = String::new();
    for command in parent.get_subcommands() {
        if command.get_name() == "help" || command.is_hide_set() {
            continue;
        }
        let path = format!("{path} {}", command.get_name());
        let about = command
            .get_about()
            .map(ToString::to_string)
            .unwrap_or_default();
        text += &format!("\n## {path}\n\n{about}.\n{}", table(command, false));
        if let Some(examples) = command.get_after_help() {
            text += &format!("\n```text\n{examples}\n```\n");
        }
        text += &sections(command, &path);
    }
    text
}

#[test]
fn reference_page_of_commands_is_current() {
    let mut cli = Cli::command();
    cli.build();
    let text = format!(
        "{INTRODUCTION}{}{}",
        table(&cli, true),
        sections(&cli, "berth")
    );
    generated_page::check("commands.md", &text);
}
