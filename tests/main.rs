//! Tests of the real binary, in one executable so that RocksDB is linked once.

mod support;

mod files;
mod api;
mod commands;
mod daemon;
mod harness;
