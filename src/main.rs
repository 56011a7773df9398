//! The `tidepoll` command.

fn main() -> std::process::ExitCode {
    tidepoll::main()
}
