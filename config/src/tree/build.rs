//! The serde visitor that builds a tree, numbering its nodes as they come.

use std::fmt::{self, Write};
use std::rc::Rc;

use serde::de::{DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, Visitor};

use super::node::{Entries, Entry, Node, Origin, Source, Value};

const MAX_EXPANDED_BYTES: usize = 16 << 20;

/// What each node counts towards the limit, so that a flood of tiny ones cannot fill the memory.
const NODE_BYTES: usize = 16;

pub(crate) struct Builder<'a> {
    source: &'a Rc<Source>,
    nodes: usize,
    bytes: usize,
    key_path: String,
    /// The node to fail at, which makes serde_yaml give away its position.
    stop_at: Option<usize>,
    /// The second occurrence of each key that a map holds twice.
    pub duplicates: Vec<(Origin, Rc<str>)>,
}

/// A node's line number and key path.
pub(crate) fn locate(Origin { source, ordinal }: &Origin) -> Option<(usize, String)> {
    let mut builder = Builder { stop_at: Some(*ordinal), ..Builder::new(source) };
    let error = (&mut builder).deserialize(serde_yaml::Deserializer::from_str(&source.text).next()?).err()?;
    Some((error.location()?.line(), builder.key_path.trim_start_matches('.').to_owned()))
}

impl<'a> Builder<'a> {
    pub fn new(source: &'a Rc<Source>) -> Self {
        Self { source, nodes: 0, bytes: 0, key_path: String::new(), stop_at: None, duplicates: Vec::new() }
    }

    fn begin<E: Error>(&mut self, bytes: usize) -> Result<Origin, E> {
        let ordinal = self.nodes;
        self.nodes += 1;
        self.bytes += NODE_BYTES + bytes;
        if self.bytes > MAX_EXPANDED_BYTES {
            return Err(E::custom("with its aliases expanded, the file is over the limit of 16 MiB"));
        }
        if self.stop_at == Some(ordinal) {
            return Err(E::custom("found"));
        }
        Ok(Origin { source: self.source.clone(), ordinal })
    }

    fn scalar<E: Error>(&mut self, value: Value) -> Result<Node, E> {
        Ok(Node { origin: self.begin(0)?, value })
    }

    /// Runs `read` with `step` added to the key path. After a failure the step stays, so that the path names
    /// the failed node.
    fn with_key_step<T, E>(
        &mut self,
        step: fmt::Arguments,
        read: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let length = self.key_path.len();
        let _ = self.key_path.write_fmt(step);
        let result = read(self)?;
        self.key_path.truncate(length);
        Ok(result)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Builder<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Builder<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    fn visit_unit<E: Error>(self) -> Result<Node, E> {
        self.scalar(Value::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Node, E> {
        self.scalar(Value::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Node, E> {
        self.scalar(Value::Bool(value))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Node, E> {
        self.scalar(Value::Integer(value.into()))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Node, E> {
        self.scalar(Value::Integer(value.into()))
    }

    fn visit_i128<E: Error>(self, value: i128) -> Result<Node, E> {
        self.scalar(Value::Integer(value))
    }

    fn visit_u128<E: Error>(self, value: u128) -> Result<Node, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Node, E> {
        self.scalar(Value::Float(value))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Node, E> {
        Ok(Node { origin: self.begin(text.len())?, value: Value::Text(text.into()) })
    }

    fn visit_enum<A: EnumAccess<'de>>(self, _: A) -> Result<Node, A::Error> {
        Err(Error::custom("a value that starts with `!` is a YAML tag, and must be quoted"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let origin = self.begin(0)?;
        let mut items = Vec::new();
        while let Some(item) =
            self.with_key_step(format_args!("[{}]", items.len()), |me| access.next_element_seed(me))?
        {
            items.push(item);
        }
        Ok(Node { origin, value: Value::List(items.into()) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let origin = self.begin(0)?;
        let (mut entries, mut merged) = (Entries::new(), Vec::new());
        while let Some(key) = access.next_key_seed(&mut *self)? {
            let name: Rc<str> = match key.value {
                Value::Text(text) => text,
                Value::Integer(number) => number.to_string().into(),
                Value::Float(number) => number.to_string().into(),
                Value::Bool(flag) => flag.to_string().into(),
                _ => return Err(Error::custom("a key must be plain text")),
            };
            let node = self.with_key_step(format_args!(".{name}"), |me| access.next_value_seed(me))?;
            match node.value {
                Value::List(ref maps) if &*name == "<<" => merged.extend(maps.iter().cloned()),
                _ if &*name == "<<" => merged.push(node),
                _ if entries.contains_key(&name) => self.duplicates.push((key.origin, name)),
                _ => drop(entries.insert(name, Entry { key: key.origin, node })),
            }
        }
        for map in merged {
            for (name, entry) in
                map.entries().ok_or_else(|| Error::custom("`<<` takes a map or a list of maps"))?
            {
                entries.entry(name.clone()).or_insert_with(|| entry.clone());
            }
        }
        Ok(Node { origin, value: Value::Map(entries.into()) })
    }
}
