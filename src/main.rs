fn main() -> std::process::ExitCode {
    ekspool::cli::main()
}
