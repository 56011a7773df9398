use super::*;
use crate::connector::message::testing::request;

fn sink(folder: &Path, command: &[&str], timeout: Option<Duration>) -> Box<dyn AtLeastOnceSink> {
    let config = CommandSink {
        command: command.iter().copied().map(Secret::new).collect(),
        batch_size: Some(9),
        pass_env: tidepoll_config::Names::default(),
    };
    let built = build(&config, &Context { timeout, ..Context::in_folder(folder) }).unwrap();
    let Sink::AtLeastOnce(sink) = built.sink else { unreachable!() };
    sink
}

async fn run(folder: &Path, script: &str) -> Result<()> {
    sink(folder, &["sh", "-c", script, "sh", "hunter2secret"], None)
        .send(&request(&["1", "\"$(x)\""], 1))
        .await
        .map(drop)
}

#[tokio::test]
async fn records_arrive_on_stdin_with_their_key_in_the_environment() {
    let folder = tempfile::tempdir().unwrap();
    run(folder.path(), "cat > got; echo $TIDEPOLL_JOB $TIDEPOLL_IDEMPOTENCY_KEY >> got").await.unwrap();
    let got = std::fs::read_to_string(folder.path().join("got")).unwrap();
    assert_eq!(got, format!("1\n\"$(x)\"\njob {}\n", message::key_text(1)));
}

#[tokio::test]
async fn only_status_65_blames_the_record() {
    let folder = tempfile::tempdir().unwrap();
    let error = run(folder.path(), "yes | head -c 999999 >&2; echo no $1 >&2; exit 65").await.unwrap_err();
    assert_eq!((error.class(), error.message()), (Class::BadRecord, "sh failed (exit status: 65): y yno ***"));
    for script in ["exit 1", "kill -9 $$"] {
        assert_eq!(run(folder.path(), script).await.unwrap_err().class(), Class::Outage);
    }
}

#[tokio::test]
async fn a_missing_program_is_an_outage_and_fails_the_check() {
    let folder = tempfile::tempdir().unwrap();
    let missing = sink(folder.path(), &["./missing"], None);
    assert_eq!(missing.send(&request(&["1"], 1)).await.unwrap_err().class(), Class::Outage);
    assert!(missing.check().await.is_err());
    assert!(sink(folder.path(), &["sh"], None).check().await.is_ok());
}

#[tokio::test]
async fn a_command_that_hangs_is_killed_with_its_children() {
    let folder = tempfile::tempdir().unwrap();
    let script = "(while :; do echo >> alive; sleep 0.02; done) & wait";
    let hanging = sink(folder.path(), &["sh", "-c", script], Some(Duration::from_millis(500)));
    assert!(hanging.send(&request(&["1"], 1)).await.unwrap_err().message().contains("was killed"));
    tokio::time::sleep(Duration::from_millis(100)).await;
    let _ = std::fs::remove_file(folder.path().join("alive"));
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert!(!folder.path().join("alive").exists());
}
