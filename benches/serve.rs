//! Lends one of the test servers to the benchmarks and the soak test: `serve postgres`.

fn main() {
    tidepoll_servers::lend(&std::env::args().nth(1).expect("the kind of server"));
}
