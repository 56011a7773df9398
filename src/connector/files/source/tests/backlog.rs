use tidepoll_volume::Stamp;

use super::*;

#[test]
fn more_files_than_fit_in_memory_come_out_in_order() {
    let meta = Meta::from(Stamp::new(1, None));
    let mut dice = fastrand::Rng::with_seed(1);
    let file = |n: usize| Candidate { order_ns: dice.i64(0..5_000), path: n.to_string().into(), meta };
    let mut files: Vec<Candidate> = (0..2 * RUN_FILES + 77).map(file).collect();
    let mut backlog = Backlog::default();
    files.iter().for_each(|file| backlog.push(file.clone()).unwrap());
    assert_eq!(backlog.heap.len(), 77);
    files.sort();
    assert!(std::iter::from_fn(|| backlog.pop().unwrap()).eq(files));
}
