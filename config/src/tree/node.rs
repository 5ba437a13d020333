//! The nodes of a tree, and how two trees merge.

use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use indexmap::IndexMap;

/// A file's path and text.
pub(crate) struct Source {
    pub path: PathBuf,
    pub text: String,
}

/// A node's file, and its number in the order of parsing.
///
/// serde_yaml tells a position only in an error, so the line is looked up when a problem needs it.
#[derive(Clone)]
pub(crate) struct Origin {
    pub source: Rc<Source>,
    pub ordinal: usize,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub origin: Origin,
    pub value: Value,
}

#[derive(Clone)]
pub(crate) enum Value {
    Null,
    Text(Rc<str>),
    Bool(bool),
    Integer(i128),
    Float(f64),
    List(Rc<[Node]>),
    Map(Rc<Entries>),
    /// A value that could not be expanded. Its problem is already reported.
    Invalid,
}

pub(crate) type Entries = IndexMap<Rc<str>, Entry>;

#[derive(Clone)]
pub(crate) struct Entry {
    pub key: Origin,
    pub node: Node,
}

/// What a null in the upper layer of a merge does.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Nulls {
    /// The null is an empty section, and leaves the lower layer as it is.
    Ignore,
    Replace,
}

impl Node {
    pub fn entries(&self) -> Option<&Entries> {
        match &self.value {
            Value::Map(entries) => Some(entries),
            _ => None,
        }
    }

    pub fn entries_mut(&mut self) -> Option<&mut Entries> {
        match &mut self.value {
            Value::Map(entries) => Some(Rc::make_mut(entries)),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// Lays `upper` over this node. Maps merge; lists and scalars replace, and so does a JSON Schema.
    pub fn merge(&mut self, upper: &Node, nulls: Nulls) {
        if let Some(upper_entries) = upper.entries()
            && let Some(entries) = self.entries_mut()
        {
            for (key, upper_entry) in upper_entries {
                match entries.get_mut(key) {
                    Some(entry) if &**key == "output_schema" && !upper_entry.node.is_null() => {
                        *entry = upper_entry.clone()
                    }
                    Some(entry) => entry.node.merge(&upper_entry.node, nulls),
                    None => drop(entries.insert(key.clone(), upper_entry.clone())),
                }
            }
            self.origin = upper.origin.clone();
        } else if !upper.is_null() || nulls == Nulls::Replace {
            *self = upper.clone();
        }
    }
}

impl Origin {
    pub fn file(&self) -> &Path {
        &self.source.path
    }

    /// The size of the node's file.
    pub fn file_bytes(&self) -> usize {
        self.source.text.len()
    }

    pub fn line(&self, number: usize) -> Option<String> {
        self.source.line(number)
    }
}

impl Source {
    pub fn line(&self, number: usize) -> Option<String> {
        self.text.lines().nth(number.checked_sub(1)?).map(str::to_owned)
    }
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        self.ordinal == other.ordinal && self.file() == other.file()
    }
}

impl Eq for Origin {}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.ordinal, self.file()).hash(state);
    }
}
