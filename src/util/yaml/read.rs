//! Builds JSON values from YAML, in time and memory proportional to the text plus a limit on alias expansion.

use crate::util::text::decode_base64;
use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
};

use granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};
use serde_json::{Map, Value};

use super::{Outline, scalar};

/// How deep lists and mappings may nest.
pub const MAX_NESTING: usize = 100;
/// For the alias expansion limit, this many bytes of text count as one value.
const BYTES_PER_VALUE: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Node {
    /// Without the null entries of mappings.
    pub value: Value,
    pub outline: Outline,
}

#[derive(Debug)]
pub struct Error {
    pub line: usize,
    pub kind: ErrorKind,
}

#[derive(Debug, thiserror::Error)]
pub enum ErrorKind {
    #[error("invalid YAML: {0}")]
    Syntax(String),
    #[error("nested more than {MAX_NESTING} levels deep")]
    TooDeep,
    #[error("anchors and aliases expand to more than {0} values")]
    TooManyAliases(usize),
}

/// A key that occurs twice in a mapping. The last value is used.
#[derive(Debug)]
pub struct RepeatedKey {
    pub key: String,
    pub line: usize,
    pub first_line: usize,
}

pub struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: HashMap<usize, Node>,
    max_expansion: usize,
    expansion: usize,
    repeated_key: Option<RepeatedKey>,
    is_finished: bool,
}

/// An entry of a mapping, with its line unless it came from a merge key.
type Entries = BTreeMap<String, (Node, Option<usize>)>;

impl<'a> Reader<'a> {
    /// `max_expansion` is the number of values that anchors and aliases may copy, over all documents.
    pub fn new(text: &'a str, max_expansion: usize) -> Self {
        let options = granit_parser::options! { emit_comments: false };
        let parser = Parser::new_from_str_with_options(text.trim_start_matches('\u{feff}'), options);
        Self {
            parser,
            line: 1,
            anchors: HashMap::new(),
            max_expansion,
            expansion: 0,
            repeated_key: None,
            is_finished: false,
        }
    }

    pub fn next_document(&mut self) -> Result<Option<Node>, Error> {
        self.anchors.clear();
        while !self.is_finished {
            match self.next_event()? {
                Event::StreamEnd { .. } => self.is_finished = true,
                Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. } => {}
                event => return self.read_node(event, 0).map(Some),
            }
        }
        Ok(None)
    }

    /// The first repeated key so far.
    pub fn repeated_key(&self) -> Option<&RepeatedKey> {
        self.repeated_key.as_ref()
    }

    fn next_event(&mut self) -> Result<Event<'a>, Error> {
        match self.parser.next_event() {
            None => Err(self.build_syntax_error("unexpected end of input")),
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                // The parser reads ahead, so it can reach its own, higher nesting limit before `MAX_NESTING` is
                // checked.
                let too_deep = matches!(error.kind(), granit_parser::ErrorKind::RecursionLimitExceeded);
                let kind = if too_deep { ErrorKind::TooDeep } else { ErrorKind::Syntax(error.info()) };
                Err(Error { line: error.marker().line(), kind })
            }
        }
    }

    fn build_error(&self, kind: ErrorKind) -> Error {
        Error { line: self.line, kind }
    }

    fn build_syntax_error(&self, message: &str) -> Error {
        self.build_error(ErrorKind::Syntax(message.to_owned()))
    }

    fn read_node(&mut self, event: Event<'a>, depth: usize) -> Result<Node, Error> {
        let line = self.line;
        let (mut node, anchor) = match event {
            Event::SequenceStart { .. } | Event::MappingStart { .. } if depth >= MAX_NESTING => {
                return Err(self.build_error(ErrorKind::TooDeep));
            }
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                (build_scalar_node(value, style, tag.as_deref()), anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => (self.read_sequence(depth + 1)?, anchor_id),
            Event::MappingStart { anchor_id, .. } => (self.read_mapping(depth + 1)?, anchor_id),
            Event::Alias { anchor_id, .. } => (self.read_alias(anchor_id, depth)?, 0),
            _ => return Err(self.build_syntax_error("expected a value")),
        };
        node.outline.line = line;
        if anchor != 0 {
            let copy = self.copy_node(&node, depth)?;
            self.anchors.insert(anchor, copy);
        }
        Ok(node)
    }

    fn read_alias(&mut self, anchor: usize, depth: usize) -> Result<Node, Error> {
        let missing =
            || ErrorKind::Syntax("an alias must follow the whole of its anchor, in the same document".to_owned());
        let original = self.anchors.remove(&anchor).ok_or_else(|| self.build_error(missing()))?;
        let copy = self.copy_node(&original, depth);
        self.anchors.insert(anchor, original);
        copy
    }

    fn copy_node(&mut self, node: &Node, depth: usize) -> Result<Node, Error> {
        let (weight, height) = measure_node(&node.outline, &node.value);
        self.expansion += weight;
        if self.expansion > self.max_expansion {
            Err(self.build_error(ErrorKind::TooManyAliases(self.max_expansion)))
        } else if depth + height > MAX_NESTING {
            Err(self.build_error(ErrorKind::TooDeep))
        } else {
            Ok(node.clone())
        }
    }

    fn read_sequence(&mut self, depth: usize) -> Result<Node, Error> {
        let (mut values, mut outlines) = (Vec::new(), Vec::new());
        loop {
            let Node { value, outline } = match self.next_event()? {
                Event::SequenceEnd { .. } => break,
                event => self.read_node(event, depth)?,
            };
            values.push(value);
            outlines.push(outline);
        }
        values.shrink_to_fit();
        Ok(Node { value: Value::Array(values), outline: Outline { children: outlines.into(), ..Outline::default() } })
    }

    fn read_mapping(&mut self, depth: usize) -> Result<Node, Error> {
        let mut entries = Entries::new();
        loop {
            let event = self.next_event()?;
            let line = self.line;
            let key = match event {
                Event::MappingEnd { .. } => break,
                Event::Scalar { value, style: ScalarStyle::Plain { .. }, tag: None, .. } if value == "<<" => None,
                event => Some(self.read_key(event, depth)?),
            };
            let event = self.next_event()?;
            let mut node = self.read_node(event, depth)?;
            let Some(key) = key else {
                self.apply_merge_key(&mut entries, node)?;
                continue;
            };
            if let (None, Some(&(_, Some(first_line)))) = (&self.repeated_key, entries.get(&key)) {
                self.repeated_key = Some(RepeatedKey { key: key.clone(), line, first_line });
            }
            node.outline.line = line;
            entries.insert(key, (node, Some(line)));
        }

        let (mut values, mut outlines) = (Map::new(), Vec::with_capacity(entries.len()));
        for (key, (Node { value, outline }, _)) in entries {
            outlines.push(Outline { key: Some(key.as_str().into()), ..outline });
            if !value.is_null() {
                values.insert(key, value);
            }
        }
        Ok(Node { value: Value::Object(values), outline: Outline { children: outlines.into(), ..Outline::default() } })
    }

    fn read_key(&mut self, event: Event<'a>, depth: usize) -> Result<String, Error> {
        match self.read_node(event, depth)?.value {
            Value::String(key) => Ok(key),
            key @ (Value::Bool(_) | Value::Number(_)) => Ok(key.to_string()),
            _ => Err(self.build_syntax_error("a key must be a string; is this a template that has not been rendered?")),
        }
    }

    /// As in kubectl, `<<` overrides the keys above it, and of several mappings the first wins.
    fn apply_merge_key(&self, entries: &mut Entries, source: Node) -> Result<(), Error> {
        let sources = match source.value {
            Value::Array(values) => values.into_iter().zip(source.outline.children).collect(),
            value => vec![(value, source.outline)],
        };
        for (value, outline) in sources.into_iter().rev() {
            let Value::Object(mut values) = value else {
                return Err(self.build_syntax_error("`<<` takes a mapping or a list of mappings"));
            };
            for mut outline in outline.children {
                let key = String::from(outline.key.take().unwrap_or_default());
                let value = values.remove(&key).unwrap_or_default();
                entries.insert(key, (Node { value, outline }, None));
            }
        }
        Ok(())
    }
}

fn build_scalar_node(text: Cow<str>, style: ScalarStyle, tag: Option<&Tag>) -> Node {
    let resolved = match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default()).as_deref() {
        None if matches!(style, ScalarStyle::Plain { .. }) => scalar::resolve(&text),
        Some("int" | "float" | "bool" | "null") => scalar::resolve(&text),
        Some("binary") => decode_base64(text.as_bytes()).map(|bytes| String::from_utf8_lossy(&bytes).into()),
        _ => None,
    };
    let source_text = matches!(resolved, Some(Value::Bool(_) | Value::Number(_))).then(|| text.as_ref().into());
    Node { value: resolved.unwrap_or_else(|| text.into()), outline: Outline { source_text, ..Outline::default() } }
}

/// The number of values that a copy counts as, and its levels of nesting.
fn measure_node(outline: &Outline, value: &Value) -> (usize, usize) {
    let texts = [value.as_str(), outline.key.as_deref(), outline.source_text.as_deref()];
    let mut weight = 1 + texts.into_iter().flatten().map(str::len).sum::<usize>() / BYTES_PER_VALUE;
    let mut height = usize::from(value.is_array() || value.is_object());
    for (index, child) in outline.children.iter().enumerate() {
        let (child_weight, child_height) =
            measure_node(child, child.key.as_deref().map_or(&value[index], |key| &value[key]));
        weight += child_weight;
        height = height.max(child_height + 1);
    }
    (weight, height)
}
