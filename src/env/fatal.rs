//! Fail-stop: any part can declare that the node must not go on.

use std::fmt::Display;
use std::sync::Arc;

use tokio::sync::SetOnce;

#[derive(Clone, Default)]
pub struct Fatal(Arc<SetOnce<String>>);

impl Fatal {
    /// The first cause is kept; later ones are its consequences.
    pub fn raise(&self, cause: impl Display) {
        let _ = self.0.set(cause.to_string());
    }

    pub async fn raised(&self) -> &str {
        self.0.wait().await
    }
}
