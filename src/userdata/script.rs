//! Finds the calls of a bootstrap script in shell or PowerShell code. It is not a full parser: a call that it does not
//! recognize is not checked.

use std::collections::HashMap;

/// Words after which a command follows, including YAML's list marker and PowerShell's call operators.
const COMMAND_PREFIXES: [&str; 19] = [
    "sudo",
    "exec",
    "env",
    "time",
    "bash",
    "/bin/bash",
    "sh",
    "if",
    "then",
    "else",
    "do",
    "!",
    "{",
    "(",
    "&&",
    "||",
    "&",
    ".",
    "-",
];

pub(super) struct Call {
    /// Counted from 1.
    pub line: usize,
    /// Without quotes. An argument that is a variable with one literal assignment is replaced with its value.
    pub arguments: Vec<String>,
}

impl Call {
    /// The argument after `option`, if it is a literal.
    pub fn get_option(&self, option: &str) -> Option<&str> {
        let mut arguments = self.arguments.iter().skip_while(|argument| !argument.eq_ignore_ascii_case(option));
        arguments.nth(1).map(String::as_str).filter(|value| is_literal(value))
    }

    /// The first argument that is neither an option nor an option's value, if it is a literal.
    pub fn get_operand(&self) -> Option<&str> {
        let operand = self.arguments.iter().step_by(2).find(|argument| !argument.starts_with('-'))?;
        is_literal(operand).then_some(operand)
    }
}

/// Whether `text` has no substitution, redirection or other operator.
pub(super) fn is_literal(text: &str) -> bool {
    !text.contains(['$', '`', '{', '}', '\\', '%', '(', ')', '<', '>', ';', '&', '|'])
}

#[derive(Default)]
struct Variable {
    /// Unset after a second assignment, or if the value is computed.
    literal_value: Option<String>,
    names_script: bool,
}

/// The commands in `code` that run the script whose path contains `script_name`, directly or through a variable.
pub(super) fn find_calls(code: &str, script_name: &str) -> Vec<Call> {
    let script_name = script_name.to_lowercase();
    let mut variables: HashMap<String, Variable> = HashMap::new();
    let mut calls = Vec::new();
    for (line, text) in join_continued_lines(code) {
        let names_script = |word: &str| {
            let mut referenced = word.split('$').skip(1).filter_map(|rest| variables.get(split_variable_name(rest).0));
            word.to_lowercase().contains(&script_name) || referenced.any(|variable| variable.names_script)
        };
        let words = split_words(&text);
        let command_index = words.iter().position(|word| names_script(word) && parse_assignment(word).is_none());
        if let Some(index) = command_index.filter(|index| is_command_position(&words[..*index])) {
            let arguments = words[index + 1..].iter().map(|word| substitute_variable(word, &variables));
            calls.push(Call { line, arguments: arguments.collect() });
        } else if let Some((name, value)) = parse_assignment(&words.join(" ")) {
            let is_first = !variables.contains_key(name);
            let literal_value = (is_first && is_literal(value) && !value.contains(' ')).then(|| value.to_owned());
            let variable = Variable { literal_value, names_script: names_script(value) };
            variables.insert(name.to_owned(), variable);
        }
    }
    calls
}

/// The number of the first line that runs the script `script_name`, or edits it with sed.
pub(super) fn find_use_line(code: &str, script_name: &str) -> Option<usize> {
    let edits_script = |text: &str| text.contains(script_name) && text.split_whitespace().any(|word| word == "sed");
    let edit_line = join_continued_lines(code).into_iter().find(|(_, text)| edits_script(text)).map(|(line, _)| line);
    find_calls(code, script_name).first().map(|call| call.line).or(edit_line)
}

/// The lines that are not comments, each with its number and its continuation lines.
fn join_continued_lines(code: &str) -> Vec<(usize, String)> {
    let mut joined: Vec<(usize, String)> = Vec::new();
    let mut is_continued = false;
    for (number, line) in (1..).zip(code.lines()) {
        let content = line.strip_suffix('\\').or(line.strip_suffix(" `"));
        match joined.last_mut() {
            Some((_, text)) if is_continued => text.push_str(content.unwrap_or(line)),
            _ if line.trim_start().starts_with('#') => continue,
            _ => joined.push((number, content.unwrap_or(line).to_owned())),
        }
        if line.ends_with(" `")
            && let Some((_, text)) = joined.last_mut()
        {
            text.push(' ');
        }
        is_continued = content.is_some();
    }
    joined
}

/// Splits at whitespace outside quotes, and removes the quotes and a trailing comment.
fn split_words(line: &str) -> Vec<String> {
    let (mut words, mut word, mut open_quote) = (Vec::new(), None::<String>, None);
    for character in line.chars() {
        match (open_quote, character) {
            (None, '#') if word.is_none() => break,
            (None, _) if character.is_whitespace() => words.extend(word.take()),
            (None, '\'' | '"') => {
                open_quote = Some(character);
                word.get_or_insert_default();
            }
            (Some(quote), _) if quote == character => open_quote = None,
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    words
}

fn is_command_position(preceding_words: &[String]) -> bool {
    let is_option = |word: &str| word.len() > 1 && word.starts_with('-');
    let previous = preceding_words.iter().rev().find(|word| !is_option(word) && parse_assignment(word).is_none());
    previous.is_none_or(|word| word.ends_with(';') || COMMAND_PREFIXES.contains(&word.as_str()))
}

/// Splits `NAME=value`, `export NAME=value` or `[string]$Name = value` into the name and the value.
fn parse_assignment(text: &str) -> Option<(&str, &str)> {
    let target = text.trim_start_matches("export ").trim_start_matches("[string]").trim_start().trim_start_matches('$');
    let (name, rest) = split_variable_name(target);
    let value = rest.trim_start().strip_prefix('=')?;
    (!name.is_empty()).then_some((name, value.trim()))
}

/// Splits the text after a `$` into the variable's name and the rest.
fn split_variable_name(text: &str) -> (&str, &str) {
    let text = text.strip_prefix('{').unwrap_or(text);
    text.split_at(
        text.find(|character: char| !character.is_ascii_alphanumeric() && character != '_').unwrap_or(text.len()),
    )
}

fn substitute_variable(word: &str, variables: &HashMap<String, Variable>) -> String {
    let literal_value = match word.strip_prefix('$').map(split_variable_name) {
        Some((name, "" | "}")) => variables.get(name).and_then(|variable| variable.literal_value.as_deref()),
        _ => None,
    };
    literal_value.unwrap_or(word).to_owned()
}
