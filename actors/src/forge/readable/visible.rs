//! Characters that nobody sees.

use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;

/// The text without the characters that take no room, or that steer a terminal.
pub(crate) fn visible(text: &str) -> String {
    let ignorable = CodePointSetData::new::<DefaultIgnorableCodePoint>();
    let (mut shown, mut rest) = (String::new(), text);
    while let Some(c) = rest.chars().next() {
        let hidden = drover_config::escape_sequence(rest);
        if hidden.is_none() && !ignorable.contains(c) && (!c.is_control() || "\n\t".contains(c)) {
            shown.push(c);
        }
        rest = &rest[hidden.map_or(c.len_utf8(), str::len)..];
    }
    shown
}
