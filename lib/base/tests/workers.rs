use std::sync::Barrier;

use super::*;

/// One test, since it needs every worker.
#[tokio::test]
async fn work_is_done_even_while_other_work_holds_every_worker() {
    let (begun, end) = (Arc::new(Barrier::new(count() + 1)), Arc::new(Barrier::new(count() + 1)));
    let hold = |_| {
        let (begun, end) = (Arc::clone(&begun), Arc::clone(&end));
        spawn(move || [begun.wait(), end.wait()])
    };
    let holding: Vec<_> = (0..count()).map(hold).collect();
    begun.wait();
    assert_eq!((spawn(|| 1).wait(), spawn(|| 2).await), (1, 2));
    assert_eq!(map(vec![1, 2, 3], |n| n * 2), [2, 4, 6]);
    end.wait();
    for task in holding {
        task.wait();
    }
}

#[test]
fn the_budget_is_shared_and_given_back() {
    let mut first = Reservation::try_new(BASE_BUDGET_BYTES).unwrap();
    first.resize(MAX_BUDGET_BYTES + 1);
    assert!(Reservation::try_new(1).is_none());
    drop(first);
    assert!(Reservation::try_new(BASE_BUDGET_BYTES).is_some() && Reservation::try_new(MAX_BUDGET_BYTES + 1).is_none());
}
