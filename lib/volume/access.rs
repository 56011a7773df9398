//! Who may read a new file: nobody who could not read the file that it is a copy of, or the one that it replaces.

const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;

/// The default leaves it to the umask.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// The mode of the file that it is a copy of, if that is known.
    pub original_mode: Option<u32>,
    /// The path of the file whose place it will take, if there is one there.
    pub replaced: Option<Vec<u8>>,
}

impl Access {
    /// `mode` without the rights of those who may not read the original.
    pub fn limit(&self, mode: u32) -> u32 {
        let may_read = |who: u32| self.original_mode.is_none_or(|original| original & who & 0o444 != 0);
        let withheld = match (may_read(GROUP), may_read(OTHERS)) {
            (_, true) => 0,
            (true, false) => OTHERS,
            (false, false) => GROUP | OTHERS,
        };
        mode & 0o777 & !withheld
    }

    /// The mode that it inherits from the file that it replaces. Under another group, that group gets only what all had.
    pub fn inherited(&self, old_mode: u32, has_same_group: bool) -> u32 {
        let mode = if has_same_group { old_mode } else { (old_mode & !GROUP) | (old_mode & (old_mode << 3) & GROUP) };
        // An interrupted copy is opened again by its owner.
        self.limit(mode | 0o600)
    }
}
