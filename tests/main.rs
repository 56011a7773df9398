//! Tests of the real binary, in one executable so that RocksDB is linked once.

mod support;

mod api;
mod commands;
mod daemon;
mod files;
mod harness;
