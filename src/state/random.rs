//! Names and tokens that nobody can guess.

use tidepoll_base::error::{Error, Result};

/// `BYTES` bytes from the system's secure generator.
pub fn random_hex<const BYTES: usize>() -> Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| Error::fatal(format!("the system gives no random bytes: {error}")))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}
