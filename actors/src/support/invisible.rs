//! Characters that take no room or turn the text around them, and so can hide something from a reader.

use std::borrow::Cow;

use icu_properties::props::{DefaultIgnorableCodePoint, Emoji, JoiningType};
use icu_properties::{CodePointMapData, CodePointSetData};

/// Whether a character shows as nothing. Those that change the direction of text are among them.
pub fn is_invisible(c: char) -> bool {
    !c.is_ascii()
        && (CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c)
            || matches!(c, '\u{2028}' | '\u{2029}' | '\u{fff9}'..='\u{fffb}'))
}

/// The text with each invisible character written out, as in `<U+202E>`. One that is a part of an emoji, or that shapes
/// the letters around it, stays.
pub fn mark_invisible(text: &str) -> Cow<'_, str> {
    if !text.contains(is_invisible) {
        return text.into();
    }
    let (mut marked, mut chars) = (String::new(), text.chars().peekable());
    while let Some(c) = chars.next() {
        if is_invisible(c) && !has_effect(&marked, c, chars.peek().copied().unwrap_or(' ')) {
            marked += &format!("<U+{:04X}>", u32::from(c));
        } else {
            marked.push(c);
        }
    }
    marked.into()
}

/// The text without the characters that take no room, or that steer a terminal.
pub(crate) fn visible(text: &str) -> String {
    let ignorable = CodePointSetData::new::<DefaultIgnorableCodePoint>();
    let (mut shown, mut rest) = (String::new(), text);
    while let Some(c) = rest.chars().next() {
        let hidden = drover_config::escape_sequence(rest);
        if hidden.is_none()
            && (c.is_ascii() || !ignorable.contains(c))
            && (!c.is_control() || "\n\t".contains(c))
        {
            shown.push(c);
        }
        rest = &rest[hidden.map_or(c.len_utf8(), str::len)..];
    }
    shown
}

/// Whether a reader sees what `c` does at this place.
fn has_effect(before: &str, c: char, next: char) -> bool {
    let last = |text: &str| text.chars().next_back().unwrap_or(' ');
    // Unicode counts the digits as emoji, for the sake of their keycaps.
    let is_emoji = |c: char| !c.is_ascii() && CodePointSetData::new::<Emoji>().contains(c);
    let joins = |c: char| {
        CodePointMapData::<JoiningType>::new().get(c) != JoiningType::NonJoining && !is_invisible(c)
    };
    match c {
        '\u{fe0e}' | '\u{fe0f}' => is_emoji(last(before)) || next == '\u{20e3}',
        '\u{200d}' if is_emoji(next) => is_emoji(last(before.trim_end_matches('\u{fe0f}'))),
        '\u{200c}' | '\u{200d}' => joins(last(before)) && !next.is_ascii(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_hides_is_written_out() {
        for (text, marked) in [
            ("gpj.\u{202e}exe\u{2066}", "gpj.<U+202E>exe<U+2066>"),
            ("ad\u{200b}min\u{ad}\u{feff}", "ad<U+200B>min<U+00AD><U+FEFF>"),
            ("ok\u{e0041}\u{3164}", "ok<U+E0041><U+3164>"),
            ("a\u{200d}b1\u{fe0f}é\u{200c}é", "a<U+200D>b1<U+FE0F>é<U+200C>é"),
            ("⚠\u{fe0f}\u{fe0f}\u{fe01}", "⚠\u{fe0f}<U+FE0F><U+FE01>"),
        ] {
            assert_eq!(mark_invisible(text), marked);
        }
    }

    #[test]
    fn emoji_and_joined_scripts_stay_as_they_are() {
        for text in [
            "⚠\u{fe0f} 👩🏽\u{200d}💻 ❤\u{fe0f}\u{200d}🔥 1\u{fe0f}\u{20e3}",
            "می\u{200c}خواهم",
            "क्\u{200d}ष",
            "שלום",
        ] {
            assert_eq!(mark_invisible(text), text);
        }
    }
}
