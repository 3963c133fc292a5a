//! The `ringbell` command.

fn main() -> std::process::ExitCode {
    ringbell_cli::main()
}
