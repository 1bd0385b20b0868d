fn main() -> std::process::ExitCode {
    hostlet::cli::main()
}
