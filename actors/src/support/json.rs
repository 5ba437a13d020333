//! Measures JSON from an agent before it is parsed. Parsed, a few bytes can take a hundred times as much
//! memory, and what is nested deeply cannot be read back once it lies inside something else.

const MAX_DEPTH: usize = 64;
pub(crate) const MAX_VALUES: usize = 100_000;

/// About what a parsed value takes. An object or a list counts as several.
const BYTES_PER_VALUE: usize = 200;
const VALUES_PER_COLLECTION: usize = 5;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum TooLarge {
    #[error("is nested over 64 deep")]
    Depth,
    #[error("holds over 100,000 values")]
    Values,
}

pub(crate) fn check(json: &[u8]) -> Result<(), TooLarge> {
    // Most lines have too few brackets to be too deep, and too few bytes to hold too many values.
    let has_few_brackets = memchr::memchr2_iter(b'[', b'{', json).nth(MAX_DEPTH).is_none();
    if has_few_brackets && json.len() < MAX_VALUES / VALUES_PER_COLLECTION {
        return Ok(());
    }
    check_depth(json)?;
    if count_values(json) > MAX_VALUES { Err(TooLarge::Values) } else { Ok(()) }
}

pub(crate) fn check_depth(json: &[u8]) -> Result<(), TooLarge> {
    let step = |depth: usize, token: &[u8]| match token {
        b"[" | b"{" if depth == MAX_DEPTH => Err(TooLarge::Depth),
        b"[" | b"{" => Ok(depth + 1),
        b"]" | b"}" => Ok(depth.saturating_sub(1)),
        _ => Ok(depth),
    };
    tokens(json).try_fold(0, step).map(drop)
}

pub(crate) fn count_values(json: &[u8]) -> usize {
    let count = |token: &[u8]| match token {
        b"[" | b"{" => VALUES_PER_COLLECTION,
        b"," => 1,
        _ => 0,
    };
    tokens(json).map(count).sum()
}

/// About how much memory a value takes.
pub(crate) fn weight(value: &impl serde::Serialize) -> usize {
    let json = serde_json::to_vec(value).unwrap_or_default();
    json.len() + count_values(&json) * BYTES_PER_VALUE
}

/// Each string with its quotes, each number, and each other byte.
pub(crate) fn tokens(mut json: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = match json.first()? {
            b'"' => string_length(json),
            b'-' | b'0'..=b'9' => json.iter().take_while(|byte| b"+-.eE0123456789".contains(byte)).count(),
            _ => 1,
        };
        json.split_off(..length)
    })
}

fn string_length(json: &[u8]) -> usize {
    let mut at = 1;
    while let Some(found) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += found;
        if json[at] == b'"' {
            return at + 1;
        }
        at += 2;
    }
    json.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_are_exact_and_strings_do_not_count() {
        let nested = |depth| format!(r#"{}"\"[[,\\"{}"#, "[".repeat(depth), "]".repeat(depth));
        assert_eq!([64, 65].map(|depth| check(nested(depth).as_bytes())), [Ok(()), Err(TooLarge::Depth)]);
        let list = |length: usize| format!("[{}\",\"]", "0,".repeat(length - 1));
        assert_eq!(
            [99_996, 99_997].map(|length| check(list(length).as_bytes())),
            [Ok(()), Err(TooLarge::Values)]
        );
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn the_tokens_make_up_the_text(text in r#"["\\a\[,]{0,20}"#) {
            assert_eq!(tokens(text.as_bytes()).collect::<Vec<_>>().concat(), text.as_bytes());
        }
    }
}
