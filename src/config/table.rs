//! The `settings!` macro, which keeps everything about a key in one row.

/// Declares a settings struct from rows of `field: Type = "key", kind, default;`.
///
/// The kind is a [`Kind`](super::kinds::Kind). A default may use the fields above it, and a field
/// declared after `given`, which has no key of its own and is passed to `read`. A `nested` field is
/// another such table, which its own `read_checked` fills from the same file.
macro_rules! settings {
    (
        $(#[$struct_doc:meta])*
        pub struct $name:ident {
            $($(#[$doc:meta])* $field:ident: $type:ty = $key:literal, $kind:expr, $default:expr;)*
        }
        $(given $given:ident: $given_type:ty;)?
        $(nested $nested:ident: $nested_type:ty;)*
    ) => {
        $(#[$struct_doc])*
        #[derive(Clone, Debug)]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
            $(pub $given: $given_type,)?
            $(pub $nested: $nested_type,)*
        }

        impl $name {
            /// Takes each setting from `file`, or else from its default.
            pub(super) fn read(
                file: &mut $crate::config::reader::Reader,
                $($given: $given_type)?
            ) -> Self {
                $(let $field: $type = match file.get($key, &$kind) {
                    Some(value) => value,
                    None => $default,
                };)*
                $(let $nested = <$nested_type>::read_checked(file);)*
                Self { $($field,)* $($nested,)* $($given)? }
            }

            /// Each key with its value, spelt as a file would.
            pub(super) fn rows(&self) -> Vec<(&'static str, String)> {
                use $crate::config::{kinds::Kind, syntax::escape};
                let own = vec![$(($key, escape(&$kind.show(&self.$field)))),*];
                [own, $(self.$nested.rows()),*].concat()
            }
        }
    };
}

pub(super) use settings;
