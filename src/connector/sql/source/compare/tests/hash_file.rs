use super::HashFileBuilder;

#[test]
fn it_holds_just_the_hashes_that_were_added() {
    let (mut dice, mut builder) = (fastrand::Rng::with_seed(1), HashFileBuilder::default());
    // They fall into 16 parts, so that those fill pages, and the files leave memory.
    let hashes: Vec<u64> = (0..200_000).map(|_| dice.u64(..) >> 7 << 1).collect();
    hashes.iter().for_each(|hash| builder.add(*hash).unwrap());
    let mut set = builder.finish().unwrap();
    assert!(hashes.iter().all(|hash| set.contains(*hash).unwrap() && !set.contains(hash | 1).unwrap()));
}
