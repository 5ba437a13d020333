//! Durations and sizes as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{Deserialize, Deserializer, Error};

use crate::macros::serialize_as_text;
use crate::problem::{Diagnostic, diagnostic};
use crate::read::{Field, Read};

const DAY: u64 = 86_400;

/// The longest duration, which keeps arithmetic on times far from overflow.
const LONGEST: Duration = Duration::from_secs(100 * 365 * DAY);

const SIZE_UNITS: [(&str, u64); 4] = [("t", 1 << 40), ("g", 1 << 30), ("m", 1 << 20), ("k", 1 << 10)];

/// A duration above zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

/// A time limit that `none` turns off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeout(pub Option<Period>);

/// A number of bytes. Units are binary, as they are to Docker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// How much history is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    Age(Period),
    Count(u32),
}

impl Retention {
    fn parse(text: &str) -> Result<Self, Diagnostic> {
        if let Ok(count) = text.parse() {
            return Ok(Self::Count(count));
        }
        Period::parse(text).map(Self::Age).map_err(|_| {
            diagnostic(format!("`{text}` is neither an age nor a count"), "write one like `30d` or `1000`")
        })
    }
}

impl Period {
    pub(crate) const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub(crate) fn parse(text: &str) -> Result<Self, Diagnostic> {
        let help = match text.parse::<u64>() {
            Ok(1..) => format!("add a unit, such as `{text}s` or `{text}m`"),
            _ => "write one like `90s`, `1h30m` or `5 minutes`".to_owned(),
        };
        // To humantime `5M` is five months; to herdctl it is five minutes.
        match humantime::parse_duration(&text.to_lowercase()) {
            Ok(duration) if duration > LONGEST => {
                Err(diagnostic(format!("`{text}` is over 100 years"), help))
            }
            Ok(duration) if !duration.is_zero() => Ok(Self(duration)),
            _ => Err(diagnostic(format!("`{text}` is not a duration above zero"), help)),
        }
    }
}

impl Size {
    fn parse(text: &str) -> Result<Self, Diagnostic> {
        let lower = text.to_lowercase();
        let (number, unit) = lower.split_at(lower.find(|c: char| c.is_alphabetic()).unwrap_or(lower.len()));
        let factor = SIZE_UNITS
            .iter()
            .find(|(letter, _)| matches!(unit.strip_prefix(letter), Some("" | "b" | "i" | "ib")))
            .map(|(_, factor)| *factor)
            .or(matches!(unit, "" | "b").then_some(1));
        let bytes =
            factor.zip(number.trim().parse::<f64>().ok()).map(|(factor, number)| number * factor as f64);
        match bytes {
            Some(bytes) if (1.0..i64::MAX as f64).contains(&bytes) => Ok(Self(bytes as u64)),
            _ => Err(diagnostic(format!("`{text}` is not a size"), "write one like `512m`, `2g` or `1.5GB`")),
        }
    }
}

impl Read for Period {
    fn read(field: Field) -> Option<Self> {
        field.parse(Self::parse)
    }
}

impl Timeout {
    fn parse(text: &str) -> Result<Self, Diagnostic> {
        match text.to_lowercase().as_str() {
            "none" => Ok(Self(None)),
            _ => Period::parse(text).map(|period| Self(Some(period))),
        }
    }
}

impl Read for Timeout {
    fn read(field: Field) -> Option<Self> {
        field.parse(Self::parse)
    }
}

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).map_err(|diagnostic| diagnostic.to_string())
    }
}

impl Read for Retention {
    fn read(field: Field) -> Option<Self> {
        field.parse(|text| {
            if text.trim_end().ends_with('M') {
                field.warn(diagnostic(
                    format!("`{text}` is in minutes"),
                    "write `min` for those, or days, as in `180d`",
                ));
            }
            Self::parse(text)
        })
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Age(age) => age.fmt(f),
            Self::Count(count) => count.fmt(f),
        }
    }
}

impl FromStr for Retention {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).map_err(|diagnostic| diagnostic.to_string())
    }
}

impl<'de> Deserialize<'de> for Retention {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl Read for Size {
    fn read(field: Field) -> Option<Self> {
        field.parse(Self::parse)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // humantime alone writes `90d` as two of its months and an odd rest.
        let days = self.0.as_secs() / DAY;
        let rest = self.0 - Duration::from_secs(days * DAY);
        if days > 0 {
            write!(f, "{days}d")?;
        }
        if days == 0 || !rest.is_zero() {
            f.write_str(&humantime::format_duration(rest).to_string().replace(' ', ""))?;
        }
        Ok(())
    }
}

impl fmt::Display for Timeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(period) => period.fmt(f),
            None => f.write_str("none"),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SIZE_UNITS.iter().find(|(_, factor)| self.0 >= *factor && self.0.is_multiple_of(*factor)) {
            Some((letter, factor)) => write!(f, "{}{letter}", self.0 / factor),
            None => write!(f, "{}", self.0),
        }
    }
}

serialize_as_text!(Period, Retention, Timeout, Size);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, seconds) in [("90s", 90), ("1h30m", 5400), ("5 minutes", 300), ("5M", 300), ("1.5H", 5400)]
        {
            assert_eq!(Period::parse(text), Ok(Period::seconds(seconds)), "{text}");
        }
        for text in ["90d", "1d12h", "1h30m", "250ms"] {
            assert_eq!(Period::parse(text).unwrap().to_string(), text);
        }
        for text in ["", "0", "0s", "30", "-5m", "soon", "999999y"] {
            assert!(Period::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_mean_what_they_mean_to_docker() {
        for text in ["2g", "2G", "2GB", "2GiB", "2 gb", "2048m", "2147483648", "2147483648b"] {
            assert_eq!(Size::parse(text), Ok(Size(1 << 31)), "{text}");
        }
        assert_eq!(Size::parse("1.5g").unwrap().to_string(), "1536m");
        for text in ["", "g", "-1g", "0", "2 gigs", "1e3", "1,5g", "99999999999t"] {
            assert!(Size::parse(text).is_err(), "{text}");
        }
    }
}
