use super::*;

#[tokio::test]
async fn brief_work_is_spared_by_a_neighbour_that_hangs_or_panics() {
    let (release, released) = std::sync::mpsc::channel();
    let panics = tokio::spawn(run_brief(|| -> Result<u8> { panic!("on purpose") }));
    let hangs = tokio::spawn(run_brief(move || Ok(released.recv().unwrap())));
    let others: Vec<_> = (0..10).map(|n| tokio::spawn(run_brief(move || Ok(n)))).collect();
    for (n, other) in others.into_iter().enumerate() {
        assert_eq!(other.await.unwrap().unwrap(), n);
    }
    assert!(panics.await.unwrap_err().is_panic());
    release.send(7).unwrap();
    assert_eq!(hangs.await.unwrap().unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn brief_work_that_comes_together_shares_a_thread() {
    let asked = (0..10).map(|_| tokio::spawn(run_brief(|| Ok(std::thread::current().id()))));
    let threads = futures_util::future::try_join_all(asked).await.unwrap();
    let threads: Vec<_> = threads.into_iter().map(Result::unwrap).collect();
    assert!(threads.iter().all(|thread| *thread == threads[0] && *thread != std::thread::current().id()));
}
