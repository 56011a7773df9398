//! The suite on a bucket, which has no links, folders, or writes at an offset.

use tidepoll_servers::{Azurite, Minio, ObjectStore};

use super::*;

#[test]
fn minio_conforms() {
    conforms(&Minio::start());
}

#[test]
fn azurite_conforms() {
    conforms(&Azurite::start());
}

fn conforms(store: &impl ObjectStore) {
    let volume = &*volume(&store.keys("drop"));
    assert!(volume.identity().unwrap().is_some() && list(volume).unwrap() == Default::default());
    let names = [".hidden", "-l", "[a]*;b.csv", "a+b %41&<.csv", "day 1/März 2026.csv", "x/y/z"];
    for name in names.into_iter().chain(["unwanted", "closed/a"]) {
        store.put(&format!("drop/{name}"), name);
    }
    store.put("drop/folder/", "");
    store.put("dropped/a", "");
    let (files, gaps) = list(volume).unwrap();
    assert!(files.keys().eq(BTreeSet::from(names.map(str::as_bytes))) && gaps.is_empty(), "{files:?} {gaps:?}");
    for (name, meta) in &files {
        assert_eq!(volume.stat(name).unwrap(), Some(*meta));
        assert_eq!(download(volume, name, 0..meta.stamp.size).unwrap(), *name);
    }
    assert!(volume.stat(b"x").unwrap().is_none() && volume.read(b"missing", 0..1).unwrap().is_none());
    store.put("drop/-l", "-m");
    assert_ne!(volume.stat(b"-l").unwrap().unwrap(), files[&b"-l"[..]]);

    let bytes = noise(700_000);
    upload(volume, b"big", 0, &bytes).unwrap();
    reads_from_any_offset(volume, &bytes);
    renames_without_loss(volume, &|name| store.put(&format!("drop/{name}"), name), &|name| {
        store.get(&format!("drop/{name}"))
    });
}
