//! Keeps `docs/reference.md` true. `UPDATE_REFERENCE=1 ./dev test reference` rewrites its flags.

use clap::{Arg, Command, CommandFactory};
use strum::VariantArray;

use super::Cli;
use crate::domain::event::reason::{Cause, Reason};

const MARKER: &str = "<!-- Generated from the code: UPDATE_REFERENCE=1 ./dev test reference -->\n";

fn doc(name: &str) -> (String, String) {
    let path = format!("{}/docs/{name}.md", env!("CARGO_MANIFEST_DIR"));
    (std::fs::read_to_string(&path).unwrap(), path)
}

fn row(arg: &Arg) -> String {
    let value =
        arg.get_value_names().map_or_else(|| arg.get_id().as_str().to_uppercase(), |names| names[0].to_string());
    let name = match arg.get_long() {
        Some(long) if arg.get_action().takes_values() => format!("--{long} {value}"),
        Some(long) => format!("--{long}"),
        None => value,
    };
    let code = |text: Option<&std::ffi::OsStr>| text.map(|text| format!("`{}`", text.display())).unwrap_or_default();
    let default = code(arg.get_default_values().first().map(AsRef::as_ref));
    let choices: Vec<String> =
        arg.get_possible_values().iter().map(|choice| format!("`{}`", choice.get_name())).collect();
    let choices = if choices.is_empty() { String::new() } else { format!(": {}", choices.join(", ")) };
    format!("| `{name}` | {} | {default} | {}{choices} |\n", code(arg.get_env()), arg.get_help().unwrap())
}

fn flags(path: &str, command: &Command) -> String {
    let rows: String = command.get_arguments().map(row).collect();
    let about = if path == "decocast" {
        "These go with every command".into()
    } else {
        command.get_about().unwrap().to_string()
    };
    let own = format!(
        "\n### {path}\n\n{about}.\n\n| Argument | Variable | Default | Meaning |\n| --- | --- | --- | --- |\n{rows}"
    );
    let inner = command.get_subcommands().map(|inner| flags(&format!("{path} {}", inner.get_name()), inner));
    (!rows.is_empty()).then_some(own).into_iter().chain(inner).collect()
}

#[test]
fn the_reference_lists_every_flag() {
    let (text, path) = doc("reference");
    let wanted = format!("{}{MARKER}{}", text.split_once(MARKER).unwrap().0, flags("decocast", &Cli::command()));
    if std::env::var_os("UPDATE_REFERENCE").is_some() {
        return std::fs::write(path, wanted).unwrap();
    }
    assert!(text == wanted, "the flags have changed: run UPDATE_REFERENCE=1 ./dev test reference");
}

#[test]
fn the_reference_and_the_runbook_explain_every_reason_and_cause() {
    let (reference, runbook) = (doc("reference").0, doc("runbook").0);
    for word in Reason::VARIANTS.iter().map(|it| it.as_str()).chain(Cause::VARIANTS.iter().map(|it| it.as_str())) {
        assert!(reference.contains(&format!("`{word}`")), "{word}");
    }
    for reason in Reason::of_dead_letters() {
        assert!(runbook.contains(&format!("### {reason}\n")), "{reason}");
    }
}
