fn main() -> std::process::ExitCode {
    decocast::main()
}
