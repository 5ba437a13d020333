//! Text that can be stored, because its secrets are named instead of written out.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{MASK, Secrets};

/// Text that can be stored: its secrets are named instead of written out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SealedText(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Piece {
    Text(String),
    /// A secret's name, and the checksum of its value.
    Checked(String, u32),
    /// A secret's name alone, as format 1 stored it.
    Secret(String),
}

impl Secrets {
    pub fn seal(&self, text: &str) -> SealedText {
        let mut pieces = Vec::new();
        let mut from = 0;
        for (range, secret) in self.find(text) {
            pieces.push(Piece::Text(text[from..range.start].to_owned()));
            pieces.push(Piece::Checked(secret.name.clone(), checksum(&secret.name, &secret.value)));
            from = range.end;
        }
        pieces.push(Piece::Text(text[from..].to_owned()));
        SealedText(pieces)
    }

    /// The original text, or the name of a secret whose value is no longer known under any name.
    pub fn unseal<'a>(&'a self, sealed: &'a SealedText) -> Result<String, &'a str> {
        let mut found = HashMap::new();
        let pieces = sealed.0.iter().map(|piece| match piece {
            Piece::Text(text) => Ok(text.as_str()),
            Piece::Checked(name, _) | Piece::Secret(name) => {
                found.entry(piece).or_insert_with(|| self.value_of(piece)).ok_or(name.as_str())
            }
        });
        pieces.collect()
    }

    fn value_of(&self, piece: &Piece) -> Option<&str> {
        let secret = self.known.iter().find(|secret| match piece {
            Piece::Checked(name, sum) => checksum(name, &secret.value) == *sum,
            Piece::Secret(name) => secret.name == *name,
            Piece::Text(_) => false,
        });
        Some(&secret?.value)
    }
}

impl SealedText {
    pub fn followed_by(&self, more: Self) -> Self {
        Self([self.0.clone(), more.0].concat())
    }

    /// Whether it can only be opened to the text that was sealed. That is not so for secrets that format 1 stored.
    pub fn is_checked(&self) -> bool {
        !self.0.iter().any(|piece| matches!(piece, Piece::Secret(_)))
    }
}

/// A checksum that is long enough to tell a fleet's secrets apart, and too short to give one away.
fn checksum(name: &str, value: &str) -> u32 {
    let digest = Sha256::new().chain_update(name).chain_update([0]).chain_update(value).finalize();
    u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]])
}

/// Shows the text with its secrets masked.
impl fmt::Display for SealedText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => f.write_str(text),
            Piece::Checked(..) | Piece::Secret(_) => f.write_str(MASK),
        })
    }
}
