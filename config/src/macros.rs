//! Macros for the types that are written as text in a config file.

/// Declares an enum that is written as one word, with one spelling for reading, showing and serializing it.
macro_rules! keyword_enum {
    ($(#[$meta:meta])* $name:ident, $what:literal { $($(#[$variant_meta:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant),+
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }

        impl $crate::read::Read for $name {
            fn schema() -> serde_json::Value {
                $crate::schema_parts::scalar(serde_json::json!({"enum": [$($word),+]}), "")
            }

            fn read(field: $crate::read::Field) -> Option<Self> {
                field.parse(|text| match text {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::problem::diagnostic(
                        format!("`{text}` is not {}", $what),
                        $crate::read::suggest(text, &[$($word),+]),
                    )),
                })
            }
        }
    };
}

/// Serializes these types the way they are displayed, which is the way they are written.
macro_rules! serialize_as_text {
    ($($name:ty),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )+};
}

pub(crate) use {keyword_enum, serialize_as_text};
