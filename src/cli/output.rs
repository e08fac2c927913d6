//! Writes to standard output and standard error. All commands print through this module.

use crate::util::{
    text::{escape_control_characters, escape_to_one_line},
    yaml,
};
use serde::Serialize;
use std::{
    fmt::Display,
    io::{self, ErrorKind, IsTerminal, Write},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

/// The discriminants are ANSI foreground color codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Color {
    Red = 31,
    Green = 32,
    Yellow = 33,
    Default = 39,
}

/// Ignores a closed pipe, as with `| head`, so that the exit code still reports the command's result.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub fn serialize(format: Format, value: &impl Serialize) -> anyhow::Result<String> {
    let text = match format {
        Format::Json => serde_json::to_string_pretty(value)? + "\n",
        // kubectl parses YAML 1.1, in which the strings `yes` and `on` need quotes.
        Format::Yaml => yaml::write(&serde_json::to_value(value)?, 0),
    };
    Ok(if io::stdout().is_terminal() { escape_control_characters(&text) } else { text })
}

pub fn print_serialized(format: Format, value: &impl Serialize) -> anyhow::Result<()> {
    Ok(print(&serialize(format, value)?)?)
}

/// Writes one escaped line to standard error.
pub fn print_to_stderr(text: impl Display) {
    let line = escape_to_one_line(&text.to_string()) + "\n";
    io::stderr().write_all(line.as_bytes()).ok();
}

pub fn print_error(text: impl Display) {
    print_to_stderr(format_args!("error: {text}"));
}

pub fn print_warning(text: impl Display) {
    print_to_stderr(format_args!("warning: {text}"));
}

pub fn is_color_enabled() -> bool {
    let is_disabled = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let is_dumb_terminal = std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
    io::stdout().is_terminal() && !is_disabled && !is_dumb_terminal
}

/// Collects lines for standard output. Each line is escaped, because most of the text comes from users or AWS.
#[derive(Default)]
pub struct LineBuffer(String);

impl LineBuffer {
    pub fn push_line(&mut self, text: impl Display) {
        self.push_colored_line(Color::Default, text);
    }

    pub fn push_colored_line(&mut self, color: Color, text: impl Display) {
        let mut line = escape_to_one_line(&text.to_string());
        if color != Color::Default && is_color_enabled() {
            line = format!("\x1b[{}m{line}\x1b[0m", color as u8);
        }
        self.0.push_str(&line);
        self.0.push('\n');
    }

    pub fn print(self) -> io::Result<()> {
        print(&self.0)
    }
}

/// Formats an error and its causes on one line, omitting a cause that the previous message already includes.
pub fn format_error_chain(error: &anyhow::Error) -> String {
    let mut messages: Vec<String> = Vec::new();
    for cause in error.chain() {
        if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            messages.push(status.message.clone());
            break;
        }
        let message = cause.to_string();
        if messages.last().is_none_or(|previous| !previous.contains(&message)) {
            messages.push(message);
        }
    }
    messages.join(": ")
}
