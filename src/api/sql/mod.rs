//! Queries over PostgreSQL's protocol, for `psql` and JDBC. The password is the API's token.
//!
//! pgwire gives the messages. Its server is not used, because it has no limits on a client, and could neither wait for
//! a stream's first row to learn its columns, nor notice that the reader of a quiet stream has gone.

mod built_ins;
mod column;
mod command;
mod cursor;
mod parameters;
mod session;
mod settings;
mod startup;
mod tokens;
mod wire;

use std::sync::Arc;

use tidepoll_base::error::Result;

use super::access::Api;
use super::server::{Port, Server};

impl Server {
    pub fn serve_sql(&self, port: Port, api: Api) -> Result<()> {
        let (closing, cancels) = (self.closing.clone(), Arc::new(startup::Cancels::default()));
        self.listen(port, move |stream, _, tls| {
            let connection = startup::serve(Box::new(stream), tls, api.clone(), Arc::clone(&cancels));
            let until_closed = closing.clone().run_until_cancelled_owned(connection);
            async move {
                if let Some(Err(error)) = until_closed.await {
                    tracing::debug!("a SQL client's connection has ended: {error}");
                }
            }
        })
    }
}
