//! What stands before a handler: who is asking, whether their role is enough, and what a viewer may be told.

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use tidepoll_base::error::{Error, Result};

use super::access::{Api, Grant};
use super::client::USER_HEADER;
use super::problem::{Answer, Problem};
use super::request::{self, Parameters};
use super::server::Caller;
use super::who::{Person, Screened};
use crate::state::tokens::Role;

/// Of a request under `/v1`. The longest query fits, also with its escapes.
const MAX_BODY_BYTES: usize = 256 << 10;

/// Puts the request's `Person` into its extensions. The command line has shown that it could open the state itself.
pub async fn identify(State(api): State<Api>, mut request: Request, next: Next) -> Answer<Response> {
    if matches!(request.extensions().get(), Some(Caller::Local)) {
        let user = request.headers().get(USER_HEADER).and_then(|user| user.to_str().ok());
        let person = Person { name: user.unwrap_or("unknown").to_owned(), role: Role::Admin };
        request.extensions_mut().insert(person);
        return Ok(next.run(request).await);
    }
    let offered = request::bearer(request.headers()).unwrap_or_default().to_owned();
    let grant = api.grant(&offered).await?.ok_or_else(wrong_token)?;
    // A client may take its time over a body, so its token is looked at again after that.
    let (mut parts, body) = request.into_parts();
    let body = request::read_body(body, MAX_BODY_BYTES).await?;
    if grant.revoked.is_cancelled() {
        return Err(wrong_token());
    }
    parts.extensions.insert(grant.person.clone());
    let response = next.run(Request::from_parts(parts, Body::from(body))).await;

    if response.extensions().get::<Screened>().is_some() {
        Ok(response)
    } else if grant.person.role == Role::Viewer {
        Ok(withheld(response))
    } else if grant.revoked.is_cancelled() {
        Err(wrong_token())
    } else {
        Ok(response.map(|body| while_granted(body, grant)))
    }
}

fn wrong_token() -> Problem {
    let error = Error::invalid("the token is missing, wrong or revoked")
        .with_help("send `Authorization: Bearer TOKEN`; `tidepoll token` prints the admin's");
    Problem::of(StatusCode::UNAUTHORIZED, &error)
}

/// What a viewer gets in place of a response that `Person::show` has not made.
fn withheld(mut response: Response) -> Response {
    match response.extensions_mut().remove::<Problem>() {
        Some(problem) => problem.into_public().into_response(),
        None => Problem::new(StatusCode::FORBIDDEN, "this answer is withheld from viewers").into_response(),
    }
}

/// A stream is broken off rather than ended, so that a part of it is never taken for the whole.
fn while_granted(body: Body, grant: Grant) -> Body {
    if body.size_hint().exact().is_some() {
        return body;
    }
    Body::from_stream(stream::unfold(Some((body.into_data_stream(), grant)), |rest| async {
        let (mut pieces, grant) = rest?;
        let piece = tokio::select! {
            biased;
            () = grant.revoked.cancelled() => return Some((Err(axum::Error::new("the token was revoked")), None)),
            piece = pieces.next() => piece?,
        };
        Some((piece, Some((pieces, grant))))
    }))
}

/// What a row of the table of routes asks of a request.
pub struct Rules {
    pub role: Role,
    /// The flags that need a higher role.
    pub raised: Vec<(&'static str, Role)>,
    pub parameters: Vec<&'static str>,
    pub takes_body: bool,
}

/// Also refuses extras: ignoring `?dryrun=true` or `{"id": 7}` would do more than was asked.
pub async fn enforce(
    State(rules): State<std::sync::Arc<Rules>>,
    person: Person,
    given: Parameters,
    request: Request,
    next: Next,
) -> Answer<Response> {
    require(&person, rules.role, "this route")?;
    for &(flag, role) in &rules.raised {
        if given.flag(flag)? {
            require(&person, role, &format!("`{flag}`"))?;
        }
    }
    let (parts, body) = request.into_parts();
    let body = request::read_body(body, MAX_BODY_BYTES).await?;
    check_body(&body, rules.takes_body)?;
    given.allow(&rules.parameters)?;
    Ok(next.run(Request::from_parts(parts, Body::from(body))).await)
}

fn require(person: &Person, role: Role, what: &str) -> Answer<()> {
    if person.role >= role {
        return Ok(());
    }
    let (name, has, needs) = (&person.name, person.role.name(), role.name());
    let detail = format!("{what} needs the role {needs}, and the token \"{name}\" has the role {has}");
    Err(Problem::new(StatusCode::FORBIDDEN, detail))
}

fn check_body(body: &[u8], takes_body: bool) -> Result<()> {
    // Some clients always send a small body.
    if takes_body || matches!(body.trim_ascii(), b"" | b"{}" | b"null") {
        return Ok(());
    }
    Err(Error::invalid("this route takes no body").public().with_help("put parameters in the query string"))
}
