//! Why a value cannot be read, compared or calculated with.

pub type Result<T> = std::result::Result<T, ValueError>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueError {
    pub message: String,
    /// The way out, if there is one to name.
    pub help: Option<&'static str>,
}

impl ValueError {
    #[cold]
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), help: None }
    }

    pub(crate) fn with_help(self, help: &'static str) -> Self {
        Self { help: Some(help), ..self }
    }
}

/// What is wrong with a text that is being read, and the way out.
#[derive(Clone, Copy, Debug)]
pub struct Refusal(pub(crate) &'static str, pub(crate) &'static str);

/// It does not quote the text, since an error may reach a log or an alert.
impl From<Refusal> for ValueError {
    #[cold]
    fn from(Refusal(cause, help): Refusal) -> Self {
        Self::new(format!("the value {cause}")).with_help(help)
    }
}
