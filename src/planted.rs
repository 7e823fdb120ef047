//! Deliberate faults for the chaos suite to catch. They exist only in a build with the
//! `planted-bugs` feature, where `KEELMQ_PLANTED_BUG` names the one that is switched on.

#[cfg(feature = "planted-bugs")]
pub fn bug(name: &str) -> bool {
    use std::sync::LazyLock;
    static CHOSEN: LazyLock<String> =
        LazyLock::new(|| std::env::var("KEELMQ_PLANTED_BUG").unwrap_or_default());
    *CHOSEN == name
}

#[cfg(not(feature = "planted-bugs"))]
pub fn bug(_: &str) -> bool {
    false
}
