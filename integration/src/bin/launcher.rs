//! The `ringbell` command, under another name.

fn main() -> std::process::ExitCode {
    ringbell_cli::main()
}
