//! Tests of the real binary, in one executable so that RocksDB is linked once.

mod support;

mod api;
mod bad_records;
mod cluster;
mod commands;
mod commits;
mod conformance;
mod daemon;
mod dashboard;
mod database_tls;
mod demo;
mod docs;
mod families;
mod files;
mod files_out;
mod formats;
mod grouping;
mod harness;
mod http_paging;
mod http_sink;
mod http_source;
mod layers;
mod mirror;
mod order;
mod queues;
mod reference;
mod replays;
mod replies;
mod routing;
mod s3;
mod sink_names;
mod sql;
mod stored_state;
mod streaming_sql;
mod webhook;
