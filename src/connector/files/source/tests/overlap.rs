use tidepoll_base::error::{Error, Result};
use tidepoll_volume::{Meta, Stamp};

use crate::connector::files::source::overlap::list_and_load;

fn files(count: u64, load: Result<Vec<u64>>) -> Result<Option<Vec<u64>>> {
    let meta = |size| Meta::from(Stamp::new(size, None));
    let note = |sizes: &mut Vec<u64>, _: &[u8], meta: Meta| {
        sizes.push(meta.stamp.size);
        Ok(())
    };
    Ok(list_and_load(|found| (0..count).try_for_each(|n| found(b"a", meta(n))), || load.clone(), note)?.1)
}

#[test]
fn each_file_of_a_listing_comes_once_and_in_order() {
    for count in [1, 999, 1000, 1001, 30_000, 70_000] {
        assert_eq!(files(count, Ok(Vec::new())).unwrap(), Some(Vec::from_iter(0..count)));
        assert_eq!(files(count, Err(Error::outage("no state"))).unwrap_err().message(), "no state");
    }
    assert_eq!(files(0, Err(Error::outage("no state"))).unwrap(), None);
}
