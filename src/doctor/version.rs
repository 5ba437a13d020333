//! Reads the versions that programs report.

pub(super) fn version(text: &str) -> Option<[u32; 3]> {
    let mut numbers =
        text.trim_start_matches('v').split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}
