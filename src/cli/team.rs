//! `token add`, `token list`, `token revoke` and `actions`.

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use tidepoll_base::error::Result;

use super::args::Token;
use super::commands::changed;
use super::history::{of_jobs, show};
use super::output::{local_time, or_dash, print, tell};
use super::places::Places;
use super::session::{self, Session};
use crate::api::{MAX_LINES, Route};
use crate::control::actions::ActionLine;
use crate::control::tokens::{AddedToken, RevokedToken};
use crate::state::tokens::NamedToken;

pub async fn token(places: &Places, command: Token) -> Result<()> {
    match command {
        Token::Add { name, role } => {
            let route = Route::new("/v1/tokens/add").with("name", &name).with("role", &role);
            print(session::post::<AddedToken>(places, route).await?.token)?;
            changed(places, &format!("added the {role} token \"{name}\", which is shown only this once"))
        }
        Token::List { json } => {
            let tokens: Vec<NamedToken> = session::get(places, Route::new("/v1/tokens")).await?;
            if tokens.is_empty() && !json {
                tell("there is no named token; `tidepoll token add NAME --role ROLE` makes one");
            }
            show(&tokens, json, ["NAME", "ROLE", "ADDED", "BY"], |token| {
                [token.name.clone(), token.role.name().to_owned(), local_time(token.at), token.who.clone()]
            })
        }
        Token::Revoke { name } => {
            session::post::<RevokedToken>(places, Route::new("/v1/tokens/revoke").with("name", &name)).await?;
            changed(places, &format!("revoked the token \"{name}\""))
        }
    }
}

pub async fn actions(places: &Places, jobs: &[String], json: bool) -> Result<()> {
    let (mut session, mut since) = (Session::open(places).await?, None::<DateTime<Utc>>);
    loop {
        let route = since.iter().fold(of_jobs("/v1/actions", jobs), |route, time| {
            route.with("since", time.to_rfc3339_opts(SecondsFormat::Nanos, true))
        });
        let page: Vec<ActionLine> = session.client.get(route).await?;
        if page.is_empty() && since.is_none() && !json {
            tell("no action is recorded");
        }
        show(&page, json, ["WHEN", "WHO", "ACTION", "JOB", "DETAIL"], |line| {
            [local_time(line.at), line.who.clone(), line.action.clone(), or_dash(line.job.clone()), line.detail.clone()]
        })?;
        let Some(last) = page.last().filter(|_| page.len() >= MAX_LINES) else { return Ok(()) };
        since = Some(last.at + TimeDelta::nanoseconds(1));
    }
}
