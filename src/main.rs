fn main() -> std::process::ExitCode {
    duse::commands::main()
}
