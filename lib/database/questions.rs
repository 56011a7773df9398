//! Puts the questions that a login's jobs have at about the same time into one statement.
//!
//! No answer is kept: each comes from a statement that was sent after its question was asked.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use tidepoll_base::error::{Class, Error, Result};
use tokio::sync::{mpsc, oneshot};

use super::driver::{Role, Timeouts};
use super::failure::is_locked;
use super::kinds::signs_of;
use super::session::Database;
use super::signs::Question;
use super::target::Target;

/// The first to ask does not wait. Those who come after that wait for each other, for at most this long.
const SPACING: Duration = Duration::from_millis(30);
/// A statement holds a lock on each of its tables until it ends, and all wait for its slowest.
const MOST_TABLES: usize = 50;
const MOST_ROWS: u64 = 100_000;
/// Well below what any MySQL takes in one packet.
const MOST_BYTES: usize = 512 << 10;
/// After a statement that took longer, each table is asked about alone, until that is quick.
const SLOW: Duration = Duration::from_secs(1);

/// The address of a login's pool, and what its connections are set up for.
type Line = (usize, Role, Timeouts);

static LINES: LazyLock<Mutex<HashMap<Line, mpsc::UnboundedSender<Waiting>>>> = LazyLock::new(Mutex::default);

/// One for each question.
pub type Answers = Vec<Option<String>>;

/// A job has at most one of these for each of its tables.
struct Waiting {
    questions: Vec<Question>,
    rows: u64,
    reply: oneshot::Sender<Result<(Answers, Duration)>>,
}

/// Asks about one table, again and again.
#[derive(Default)]
pub struct Asker {
    is_slow: bool,
}

impl Asker {
    /// The server reads about `rows` rows for these questions. Fails rather than wait for a lock.
    pub async fn ask(&mut self, target: &Target, questions: &[Question], rows: u64) -> Result<Answers> {
        let shared = if self.is_slow { None } else { enqueue(target, questions, rows).await.ok() };
        let (answers, took) = match shared {
            Some(Ok(answered)) => answered,
            Some(Err(error)) if error.class() == Class::Outage && !is_locked(&error) => return Err(error),
            // Any other table may have been the cause.
            _ => ask_alone(&mut Database::new(target.clone()), questions).await?,
        };
        self.is_slow = took > SLOW;
        Ok(answers)
    }
}

/// Also gives how long the statement took. Fails rather than wait for a lock.
pub async fn ask_alone(database: &mut Database, questions: &[Question]) -> Result<(Answers, Duration)> {
    let preamble = signs_of(database.target()).map_or("", |signs| signs.preamble());
    let (rows, took) = database.rows_unless_locked(&format!("{preamble}{}", statement(questions))).await?;
    let mut answers = vec![None; questions.len()];
    for row in 0..rows.len() {
        let number = rows.text(row, 0).and_then(|number| number.parse::<usize>().ok());
        let Some(number) = number.filter(|number| *number < questions.len()) else {
            return Err(Error::needs_person("the database answered a question that was not asked"));
        };
        answers[number] = rows.text(row, 1).map(|answer| answer.into_owned());
    }
    Ok((answers, took))
}

/// Gives a row for each question, with its number and its answer.
fn statement(questions: &[Question]) -> String {
    let (mut selects, mut arguments) = (Vec::new(), BTreeMap::<&str, Vec<String>>::new());
    for (number, Question { expression, argument }) in questions.iter().enumerate() {
        match argument {
            Some(argument) => arguments.entry(expression).or_default().push(format!("({number}, {argument})")),
            None => selects.push(format!("SELECT {number}, {expression}")),
        }
    }
    selects.extend(arguments.iter().map(|(expression, rows)| {
        format!("SELECT tp_number, {expression} FROM (VALUES {}) tp_asked(tp_number, tp_argument)", rows.join(", "))
    }));
    selects.join(" UNION ALL ")
}

fn enqueue(target: &Target, questions: &[Question], rows: u64) -> oneshot::Receiver<Result<(Answers, Duration)>> {
    let (reply, answer) = oneshot::channel();
    let Some(pool) = &target.pool else { return answer };
    let (line, mut lines) = ((Arc::as_ptr(pool).addr(), target.role, target.timeouts), LINES.lock());
    if lines.get(&line).is_none_or(mpsc::UnboundedSender::is_closed) {
        let (sender, queue) = mpsc::unbounded_channel();
        lines.insert(line, sender);
        tokio::spawn(serve(line, target.clone(), queue));
    }
    // If it is lost, so is `reply`, and the questions are asked alone.
    let _ = lines[&line].send(Waiting { questions: questions.to_vec(), rows, reply });
    answer
}

/// Ends when nobody has asked for a while. Until then `target` keeps its pool at that address.
async fn serve(line: Line, target: Target, mut queue: mpsc::UnboundedReceiver<Waiting>) {
    loop {
        {
            let mut lines = LINES.lock();
            if queue.is_empty() {
                lines.remove(&line);
                return;
            }
        }
        let (mut batches, mut rows, mut bytes) = (Vec::<Vec<Waiting>>::new(), 0, 0);
        while let Ok(waiting) = queue.try_recv() {
            let own_bytes: usize = waiting.questions.iter().map(|question| question.expression.len()).sum();
            (rows, bytes) = (rows + waiting.rows, bytes + own_bytes);
            let has_room = rows <= MOST_ROWS && bytes <= MOST_BYTES;
            match batches.last_mut().filter(|batch| has_room && batch.len() < MOST_TABLES) {
                Some(batch) => batch.push(waiting),
                None => {
                    (rows, bytes) = (waiting.rows, own_bytes);
                    batches.push(vec![waiting]);
                }
            }
        }
        for batch in batches {
            tokio::spawn(answer(target.clone(), batch));
        }
        tokio::time::sleep(SPACING).await;
    }
}

async fn answer(target: Target, batch: Vec<Waiting>) {
    let questions: Vec<Question> = batch.iter().flat_map(|waiting| waiting.questions.iter().cloned()).collect();
    let mut outcome = ask_alone(&mut Database::new(target), &questions).await;
    for Waiting { questions, reply, .. } in batch {
        let own = match &mut outcome {
            Ok((answers, took)) => Ok((answers.drain(..questions.len()).collect(), *took)),
            Err(error) => Err(error.clone()),
        };
        // Its poll may have been stopped.
        let _ = reply.send(own);
    }
}
