//! The `tolva` command.

fn main() -> std::process::ExitCode {
    tolva::cli::main()
}
