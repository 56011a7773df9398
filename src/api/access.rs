//! What every handler is given, and the check of the token.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tidepoll_config::Secret;

use crate::control::Control;

#[derive(Clone)]
pub struct Api {
    pub(super) control: Arc<Control>,
    /// The address and token of a daemon that listens.
    pub(super) listening: Option<Arc<(String, Secret)>>,
}

impl Api {
    pub fn new(control: Arc<Control>) -> Self {
        Self { control, listening: None }
    }

    pub fn listening(self, url: String, token: Secret) -> Self {
        Self { listening: Some(Arc::new((url, token))), ..self }
    }

    /// Hashing first hides the token's length too.
    pub(super) fn accepts(&self, offered: &str) -> bool {
        let matches = |token: &Secret| Sha256::digest(offered)[..].ct_eq(&Sha256::digest(token.expose())[..]).into();
        self.listening.as_ref().is_some_and(|listening| matches(&listening.1))
    }
}
