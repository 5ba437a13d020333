//! Who has written a text.

use drover_config::Forge;

/// It decides what becomes of text that a forge may or may not show.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Author {
    /// Such text is kept: a tag in it is most likely the name of a type.
    Trusted,
    /// Such text is left out, with a note in its place.
    Outsider(Forge),
}
