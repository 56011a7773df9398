//! The handlers of tokens and `actions`.

use axum::Json;
use axum::extract::State;
use axum::response::Response;

use super::access::Api;
use super::history::{limit, span};
use super::problem::Answer;
use super::request::Parameters;
use super::who::Person;
use crate::control::tokens::AddedToken;
use crate::state::tokens::{NamedToken, Role};

pub async fn me(person: Person) -> Response {
    person.show(person.clone())
}

pub async fn actions(State(api): State<Api>, person: Person, given: Parameters) -> Answer<Response> {
    let (jobs, newest) = (given.texts("job")?, given.flag("newest")?);
    let mut lines = api.control.actions(&jobs, span(&given)?, limit(&given)?, newest).await?;
    api.control.withhold_masked(person.role, lines.as_mut_slice()).await?;
    Ok(person.show(lines))
}

pub async fn tokens(State(api): State<Api>) -> Answer<Json<Vec<NamedToken>>> {
    Ok(Json(api.control.state().named_tokens().await?))
}

pub async fn add_token(State(api): State<Api>, person: Person, given: Parameters) -> Answer<Json<AddedToken>> {
    let role: Role = given.required::<String>("role")?.parse()?;
    Ok(Json(api.control.add_token(given.required("name")?, role, person.name).await?))
}

/// Its answer also reaches an admin who has revoked their own token.
pub async fn revoke_token(State(api): State<Api>, person: Person, given: Parameters) -> Answer<Response> {
    Ok(person.show(api.control.revoke_token(given.required("name")?).await?))
}
